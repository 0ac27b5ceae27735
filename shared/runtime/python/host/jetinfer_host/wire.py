"""The frames on the socket to the parent, and the tensors in them. Package child describes the format."""

import json
import socket
import struct
import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .window import Window

Array = NDArray[Any]
# A large frame is in pieces, some of them the memory of a model's arrays. It must be sent before the model runs on.
Frame = bytes | list[memoryview]

LOAD, PREDICT, STREAM, UNLOAD, FORGET, NEXT, STOP = range(1, 8)
DONE, PROGRESS, RESPONSE, LOST, REFUSED, FAILED, INTERRUPTED, STOPPING, BLOCKED, LEFT, METRICS = range(8, 19)
# A header that stands for a frame in the window, with its offset in place of a call number.
SHARED = 1 << 31

HEADER = struct.Struct("<IIQ")
UINT32 = struct.Struct("<I")
HANDLE = struct.Struct("<Q")
# A handle, and whether its state is new.
STATE = struct.Struct("<Q?")
MAX_RANK = 32
# By rank: the dimensions, the length of the data and the length of the padding.
LAYOUTS = [struct.Struct(f"<{rank + 1}QB") for rank in range(MAX_RANK + 1)]

BYTES, BF16 = 13, 14
# By datatype number: the protocol's name, and the dtype that models see.
DATATYPES: dict[int, tuple[str, np.dtype[Any]]] = {
    1: ("BOOL", np.dtype("bool")),
    2: ("UINT8", np.dtype("uint8")),
    3: ("UINT16", np.dtype("uint16")),
    4: ("UINT32", np.dtype("uint32")),
    5: ("UINT64", np.dtype("uint64")),
    6: ("INT8", np.dtype("int8")),
    7: ("INT16", np.dtype("int16")),
    8: ("INT32", np.dtype("int32")),
    9: ("INT64", np.dtype("int64")),
    10: ("FP16", np.dtype("float16")),
    11: ("FP32", np.dtype("float32")),
    12: ("FP64", np.dtype("float64")),
    BYTES: ("BYTES", np.dtype("object")),
    BF16: ("BF16", np.dtype("float32")),
}


class Channel:
    """A socket to the parent. Any thread may send, and one receives."""

    def __init__(self, descriptor: int, window: int | None = None) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.set_inheritable(False)
        self._socket.settimeout(None)
        self._scratch = bytearray(64 << 10)
        # How much of the next frame came with the last one, and is now at the start of the scratch.
        self._ahead = 0
        self.descriptor = descriptor
        # Keeps one thread's frame out of the middle of another's.
        self.sending = threading.RLock()
        self._window = None if window is None else Window.inherit(window, self.sending)
        # Is send for a process in which no other thread sends.
        self.send_alone = self._socket.sendall

    def send(self, frame: Frame) -> None:
        with self.sending:
            if isinstance(frame, bytes):
                self._socket.sendall(frame)
                return
            size = sum(map(len, frame))
            offset = self._window.put(frame, size) if self._window else None
            if offset is not None:
                self._socket.sendall(HEADER.pack(SHARED, offset, size))
                return
            for piece in frame:
                self._socket.sendall(piece)

    def close_in_fork(self) -> None:
        """A worker process of the model's must not speak for it."""
        self.sending = threading.RLock()
        self._window = None
        self._socket.close()

    def receive(self) -> tuple[int, int, bytearray]:
        """Returns a frame's kind, its call number, and the whole frame in memory of its own.

        It is for a host that answers each frame before it takes the next.
        """
        scratch = self._scratch
        have, self._ahead = self._ahead or self._socket.recv_into(scratch), 0
        if have < HEADER.size:
            self._fill(memoryview(scratch)[have : HEADER.size])
            have = HEADER.size
        kind, call, size = HEADER.unpack_from(scratch)
        end = HEADER.size if kind == SHARED else HEADER.size + size
        if have >= end:
            frame = scratch[:end]
            if have > end:
                self._ahead = have - end
                scratch[: self._ahead] = scratch[end:have]
            return self._take(call, size) if kind == SHARED else (kind, call, frame)
        frame = bytearray(end)
        frame[:have] = scratch[:have]
        self._fill(memoryview(frame)[have:])
        return kind, call, frame

    def receive_all(self) -> list[tuple[int, int, bytearray]]:
        """Is receive for a parent that sends at any time. It waits for one frame, and completes all that have begun."""
        have = self._socket.recv_into(self._scratch)
        kind, call, size = HEADER.unpack_from(self._scratch)
        if have == HEADER.size + size and kind != SHARED:
            return [(kind, call, self._scratch[:have])]
        frames: list[tuple[int, int, bytearray]] = []
        scratch, at = memoryview(self._scratch), 0
        while at < have or not frames:
            header = bytearray(HEADER.size)
            at += self._complete(header, 0, scratch[at:have])
            kind, call, size = HEADER.unpack(header)
            if kind == SHARED:
                frames.append(self._take(call, size))
                continue
            frame = bytearray(HEADER.size + size)
            frame[: HEADER.size] = header
            at += self._complete(frame, HEADER.size, scratch[at:have])
            frames.append((kind, call, frame))
        return frames

    def _take(self, offset: int, size: int) -> tuple[int, int, bytearray]:
        if self._window is None:
            raise EOFError("the parent used shared memory that this process does not have")
        frame = self._window.take(offset, size)
        kind, call, _ = HEADER.unpack_from(frame)
        return kind, call, frame

    def _complete(self, buffer: bytearray, start: int, received: memoryview) -> int:
        """Fills a buffer with what has been received and then from the socket, and returns how much of that it took."""
        taken = min(len(buffer) - start, len(received))
        buffer[start : start + taken] = received[:taken]
        if start + taken < len(buffer):
            self._fill(memoryview(buffer)[start + taken :])
        return taken

    def _fill(self, view: memoryview) -> None:
        while view:
            count = self._socket.recv_into(view)
            if count == 0:
                raise EOFError("the parent closed the socket")
            view = view[count:]


def json_frame(kind: int, call: int, /, **fields: object) -> bytes:
    body = json.dumps(fields).encode()
    return HEADER.pack(kind, call, len(body)) + body


def read_tensors(frame: bytearray, at: int) -> dict[str, Array]:
    """Reads the tensors at an offset. Numeric arrays share the frame's memory."""
    tensors: dict[str, Array] = {}
    (count,) = UINT32.unpack_from(frame, at)
    at += 4
    for _ in range(count):
        end = at + 4 + UINT32.unpack_from(frame, at)[0]
        name = frame[at + 4 : end].decode()
        datatype = frame[end]
        layout = LAYOUTS[frame[end + 1]]
        *shape, size, padding = layout.unpack_from(frame, end + 2)
        at = end + 2 + layout.size + padding
        if datatype < BYTES:
            tensors[name] = np.ndarray(shape, DATATYPES[datatype][1], frame, at)
        elif datatype == BYTES:
            tensors[name] = read_elements(bytes(memoryview(frame)[at : at + size])).reshape(shape)
        else:
            halves = np.frombuffer(frame, np.uint16, size // 2, at)
            tensors[name] = (halves.astype(np.uint32) << 16).view(np.float32).reshape(shape)
        at += size
    return tensors


def read_elements(data: bytes) -> Array:
    elements = []
    end = 0
    while end < len(data):
        start = end + 4
        end = start + UINT32.unpack_from(data, end)[0]
        elements.append(data[start:end])
    return np.array(elements, dtype=object)
