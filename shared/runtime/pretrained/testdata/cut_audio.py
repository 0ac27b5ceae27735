"""Decodes a tone in each format: whole, as a recorder streams it, and cut short."""

import io

import av
import numpy as np
from jetinfer_pretrained.audio import decode

RATE, SECONDS = 48000, 3


class Pipe(io.BytesIO):
    def seekable(self):
        return False


def record(file, container, codec, **options):
    with av.open(file, "w", container, options=options) as output:
        stream = output.add_stream(codec, RATE, layout="mono")
        tone = (np.sin(np.arange(RATE * SECONDS) / 20) * 9000).astype(np.int16)
        frame = av.AudioFrame.from_ndarray(tone[None], "s16", "mono")
        frame.sample_rate, frame.pts = RATE, 0
        output.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def require_whole(data, name):
    seconds = len(decode(data, 16000, 60)) / 16000
    assert abs(seconds - SECONDS) < 0.1, (name, seconds)


for container, codec, options in (
    ("wav", "pcm_s16le", {}),
    ("aiff", "pcm_s16be", {}),
    ("mp3", "libmp3lame", {}),
    ("ogg", "libopus", {}),
    ("flac", "flac", {}),
    ("mp4", "aac", {"movflags": "frag_keyframe+empty_moov"}),
):
    whole = record(io.BytesIO(), container, codec, **options)
    require_whole(whole, container)
    if container != "aiff":
        require_whole(record(Pipe(), container, codec, **options), f"streamed {container}")
    cuts = [len(whole) * 6 // 10, len(whole) * 9 // 10]
    if container == "flac":  # Between two frames, where the decoder finds nothing amiss.
        cuts.append([packet.pos for packet in av.open(io.BytesIO(whole)).demux()][10])
    for cut in cuts:
        try:
            result = f"{len(decode(whole[:cut], 16000, 60))} samples"
        except ValueError as error:
            result = str(error)
        assert "cut short" in result, (container, cut, result)

wave = record(io.BytesIO(), "wav", "pcm_s16le")
size = wave.index(b"data") + 4
for placeholder in (0, 0x7FFFF000, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFF, len(wave)):
    require_whole(wave[:size] + placeholder.to_bytes(4, "little") + wave[size + 4 :], hex(placeholder))
