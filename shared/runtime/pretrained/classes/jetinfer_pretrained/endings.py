"""Tells whether a recording ends before its container says that it does. FFmpeg decodes such a file without a word.

A recorder that streams cannot go back to write a length, so a file without one is taken as whole.
"""

from typing import Literal

# Writers that cannot seek leave a length near 2 or 4 GiB.
LEAST_PLACEHOLDER = 0x7F000000
# Some writers count their headers or a tag into the length.
SLACK = 256


def is_cut_short(data: bytes) -> bool:
    if data[:4] == b"RIFF":
        return _chunk_is_cut(data, b"data", "little")
    if data[:4] == b"FORM":
        return _chunk_is_cut(data, b"SSND", "big")
    if data[:4] == b"OggS":
        return _page_is_cut(data)
    if data[4:8] == b"ftyp":
        return _box_is_cut(data)
    return _frames_are_cut(data)


def flac_seconds(data: bytes) -> float:
    """Returns the length that a FLAC file declares, or 0. It is in samples, so only decoding shows what is missing."""
    start = _after_tag(data)
    if data[start : start + 4] != b"fLaC":
        return 0
    fields = int.from_bytes(data[start + 18 : start + 26], "big")
    rate, samples = fields >> 44, fields & (1 << 36) - 1
    return samples / rate if rate else 0


def _chunk_is_cut(data: bytes, name: bytes, order: Literal["little", "big"]) -> bool:
    place = 12
    while place + 8 <= len(data):
        size = int.from_bytes(data[place + 4 : place + 8], order)
        if data[place : place + 4] == name:
            return len(data) - place + SLACK < size < LEAST_PLACEHOLDER
        place += 8 + size + size % 2
    return False


def _page_is_cut(data: bytes) -> bool:
    """A stream may end after any whole page, since a live one has no last page."""
    place = 0
    while data[place : place + 4] == b"OggS":
        table = place + 27
        if table > len(data):
            return True
        body = table + data[table - 1]
        place = body + sum(data[table:body])
    return place > len(data)


def _box_is_cut(data: bytes) -> bool:
    place = 0
    while place + 8 <= len(data):
        size, name = int.from_bytes(data[place : place + 4], "big"), data[place + 4 : place + 8]
        if size == 1:
            size = int.from_bytes(data[place + 8 : place + 16], "big")
        if size < 8:  # 0 stands for the rest of the file.
            return False
        place += size
        if name == b"mdat" and place > len(data):
            return True
    return False


def _frames_are_cut(data: bytes) -> bool:
    """The first frame of most MP3 files holds no sound, but flags and then the counts of their frames and bytes."""
    start = _after_tag(data)
    frame = data[start : start + 64]
    mark = max(frame.find(b"Xing"), frame.find(b"Info"))
    if frame[:1] != b"\xff" or not 0 < mark <= len(frame) - 16:
        return False
    has_frames, has_bytes = frame[mark + 7] & 1, frame[mark + 7] & 2
    place = mark + 8 + 4 * has_frames
    # Some encoders count the tag too.
    return bool(has_bytes) and int.from_bytes(frame[place : place + 4], "big") > len(data) + SLACK


def _after_tag(data: bytes) -> int:
    """The length of an ID3 tag has seven bits in each byte."""
    if data[:3] != b"ID3":
        return 0
    return 10 + sum(byte << shift for byte, shift in zip(data[6:10], (21, 14, 7, 0), strict=False))
