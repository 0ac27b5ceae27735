"""The child's side of the memory that it shares with its parent. Package shm describes the layout."""

import contextlib
import fcntl
import mmap
import os
import threading
import time
from typing import Any

import numpy as np

MIN_SIZE = 64 << 10
PAGE, HALF, CACHE_LINE = 64 << 10, 64 << 20, 64
SIZE = PAGE + 2 * HALF
THEIRS_AT, OURS_AT = PAGE, PAGE + HALF
# The words that count the messages taken from each half, and the one that says that the child has the window.
THEIRS_TAKEN, OURS_TAKEN, READY = range(3)
REST_PERIOD = 1.0
# glibc keeps freed blocks up to the size of the largest that it has given back, if that was below 32 MiB.
KEPT_BLOCK = 30 << 20
GET_SEALS, SEAL_SHRINK = 1034, 2


class Window:
    """Messages are copied in and out, so no array that a model sees lies in shared memory."""

    def __init__(self, memory: mmap.mmap, sending: "threading.RLock") -> None:
        self._memory = memory
        self._bytes = memoryview(memory)
        self._words = self._bytes[:PAGE].cast("Q")
        # Its holder may put, and it guards the rest.
        self._sending = sending
        self._sent = self._end = 0
        # The end of the pages of our half, and of those that this period has needed.
        self._touched = self._needed = 0
        self._used = self._tended = False
        self._fence = threading.Lock()
        self._fence.acquire()
        self._words[READY] = 1

    @classmethod
    def inherit(cls, descriptor: int, sending: "threading.RLock") -> "Window | None":
        """Returns None if the descriptor is no window, as on any system but Linux."""
        try:
            if os.fstat(descriptor).st_size != SIZE or not fcntl.fcntl(descriptor, GET_SEALS) & SEAL_SHRINK:
                return None
            memory = mmap.mmap(descriptor, SIZE)
        except OSError:
            return None
        os.close(descriptor)
        return cls(memory, sending)

    def take(self, offset: int, size: int) -> bytearray:
        """Returns the parent's next message in memory of its own."""
        self._note_use()
        message = bytearray(self._bytes[THEIRS_AT + offset : THEIRS_AT + offset + size])
        # A release and then an acquire keep the processor from counting the message before it has read it.
        self._fence.release()
        self._fence.acquire()
        self._words[THEIRS_TAKEN] += 1
        return message

    def put(self, pieces: list[memoryview], size: int) -> int | None:
        """Returns the message's offset, or None if there is no room for it. The caller holds the lock for sending."""
        offset = self._in_use()
        if size > HALF - offset:
            return None
        self._note_use()
        at = OURS_AT + offset
        for piece in pieces:
            self._bytes[at : at + len(piece)] = piece
            at += len(piece)
        self._sent, self._end = self._sent + 1, _round_up(offset + size, CACHE_LINE)
        self._needed = max(self._needed, self._end)
        self._touched = max(self._touched, self._end)
        return offset

    def _in_use(self) -> int:
        if self._words[OURS_TAKEN] == self._sent:
            self._end = 0
        return self._end

    def _note_use(self) -> None:
        self._used = True
        if not self._tended:
            self._tended = True
            # Or every call's arrays would get fresh pages, which takes several times as long as all the copies.
            with contextlib.suppress(MemoryError):
                np.empty(KEPT_BLOCK, np.uint8)
            with contextlib.suppress(RuntimeError):
                threading.Thread(target=self._tend, name="jetinfer-window", daemon=True).start()

    def _tend(self) -> None:
        """Gives back the pages that a period has not needed, and ends when large messages have ceased."""
        while True:
            self._used = False
            time.sleep(REST_PERIOD)
            with self._sending:
                kept = _round_up(max(self._needed, self._in_use()), PAGE)
                if kept < self._touched:
                    with contextlib.suppress(OSError):
                        self._memory.madvise(mmap.MADV_REMOVE, OURS_AT + kept, _round_up(self._touched - kept, PAGE))
                self._touched, self._needed = kept, 0
                if not self._used and not kept:
                    self._tended = False
                    break
        _trim_heap()


def _round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def _trim_heap() -> None:
    """Only glibc has this function, and only glibc keeps the blocks."""
    with contextlib.suppress(ImportError, OSError, AttributeError):
        import ctypes

        ctypes.CDLL(None).malloc_trim(0)


def as_bytes(piece: Any) -> memoryview:
    """Takes bytes or a contiguous array."""
    return piece.reshape(-1).view(np.uint8).data if isinstance(piece, np.ndarray) else memoryview(piece)
