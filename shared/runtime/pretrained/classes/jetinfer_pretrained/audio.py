"""Decodes recordings with PyAV, whose wheel has its own decoders."""

import io
from collections.abc import Iterator
from typing import Any

import av
import numpy as np

from .base import Floats
from .endings import flac_seconds, is_cut_short

# FFmpeg also reads playlists, which name other files and addresses.
OPTIONS = {"format_whitelist": "wav,mp3,flac,ogg,mov,matroska,aac,aiff", "protocol_whitelist": "none"}
FORMATS = "WAV, MP3, FLAC, Ogg, M4A or WebM"
# The resampler's work and memory grow with the ratio of the rates.
LEAST_RATE, MOST_RATE = 1000, 768_000
# Resampling may lose a few samples.
SLACK_SECONDS = 0.01
CUT_SHORT = "it is cut short, since its header promises more than it holds; send the whole file"


def decode(data: bytes, rate: int, max_seconds: float) -> Floats:
    """Returns the mean of the channels at the given rate. It stops at max_seconds, whatever the header says."""
    if is_cut_short(data):
        raise ValueError(CUT_SHORT)
    pieces, samples = [], 0
    try:
        with av.open(io.BytesIO(data), "r", options=OPTIONS, metadata_errors="ignore") as container:
            if not container.streams.audio:
                raise ValueError("it has no sound track")
            for piece in _resampled(container, rate):
                samples += len(piece)
                if samples > max_seconds * rate:
                    raise ValueError(f"it is longer than {max_seconds:g} seconds; send it in parts")
                pieces.append(piece)
    except av.FFmpegError as error:
        if not pieces:
            raise ValueError(
                f"its {len(data)} bytes are not audio, or are cut short; send a whole {FORMATS} file"
            ) from None
        raise ValueError(
            f"it is damaged or cut short after {samples / rate:.1f} seconds ({error.strerror}); send the whole file"
        ) from None
    if samples / rate < flac_seconds(data) - SLACK_SECONDS:
        raise ValueError(CUT_SHORT)
    if not samples:
        raise ValueError("it has no samples")
    sound = np.concatenate(pieces)
    if not np.isfinite(sound).all():
        raise ValueError("it has samples that are not numbers")
    return sound


def _resampled(container: Any, rate: int) -> Iterator[Floats]:
    resampler, form = None, None
    for frame in container.decode(audio=0):
        if not LEAST_RATE <= frame.sample_rate <= MOST_RATE:
            raise ValueError(f"it has {frame.sample_rate} samples a second; send {LEAST_RATE} to {MOST_RATE}")
        # Files that were joined may change their form on the way.
        if form != (current := (frame.sample_rate, frame.layout.name, frame.format.name)):
            yield from _mono(resampler, None)
            resampler, form = av.AudioResampler(format="flt", rate=rate), current
        yield from _mono(resampler, frame)
    yield from _mono(resampler, None)


def _mono(resampler: Any, frame: Any) -> Iterator[Floats]:
    """Without a frame, this gives what the resampler has held back."""
    for each in resampler.resample(frame) if resampler else ():
        yield each.to_ndarray().reshape(each.samples, -1).mean(axis=1)
