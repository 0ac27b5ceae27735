"""The parent's open calls. Each is the outlet of its requests, and is answered once, from whichever thread ends it."""

import collections
import json
import logging
import sys
import threading

import numpy as np

from .. import failures, logs, wire
from ..predictor import end_of_stream
from . import tensors
from .errors import CODES, TritonError
from .requests import InferenceRequest
from .responses import Outcome

MAX_MESSAGE = 4000
# A stream's responses wait here for their reader, up to this many bytes. Then send waits, for so many seconds at most.
MAX_BACKLOG, PATIENCE = 16 << 20, 5.0
# What a waiting response takes besides its bytes.
OVERHEAD = 64


class Line:
    """What the calls of one process share."""

    def __init__(self, channel: wire.Channel, max_reply: int) -> None:
        self.channel, self.max_reply = channel, max_reply
        self.open: dict[int, Call] = {}

    def look(self) -> None:
        """Takes the frames that have arrived, if no thread is reading them."""


class Call:
    """One call. Its lock comes after a sender's, and before the channel's."""

    def __init__(self, line: Line, number: int) -> None:
        self.number, self._line = number, line
        self.requests: list[InferenceRequest] = []
        self._lock = threading.Lock()
        self._stopped = self._ended = self._executing = False
        # The places of the requests whose callers have left.
        self.left: tuple[int, ...] = ()

    def is_cancelled(self, place: int) -> bool:
        self._line.look()
        return self._stopped or place in self.left

    def begin(self) -> bool:
        """Reports whether the call is still to be run."""
        with self._lock:
            self._executing = not self._ended
            return self._executing

    def returned(self) -> None:
        """Follows execute. Until then a stop is not answered, so that the parent notices a model that hangs."""
        with self._lock:
            self._executing, self.requests = False, []
            if self._stopped:
                self._end(wire.json_frame(wire.INTERRUPTED, self.number))

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            if not self._executing:
                self._end(wire.json_frame(wire.INTERRUPTED, self.number))

    def end(self, frame: wire.Frame) -> None:
        with self._lock:
            self._end(frame)

    def fail(self, error: BaseException) -> None:
        with self._lock:
            if self._ended:
                _log_late(error)
            self._end(failures.failure_frame(self.number, error))

    def _end(self, frame: wire.Frame) -> None:
        if not self._ended:
            self._ended = True
            del self._line.open[self.number]
            self._line.channel.send(frame)

    def _error_frame(self, error: TritonError) -> bytes:
        message = _message(error)
        # Models often catch a library's exception and return its text, which may say that the GPU is lost.
        causes = [message] if error.code() == TritonError.INTERNAL else []
        return wire.json_frame(wire.FAILED, self.number, message=message, code=CODES[error.code()], causes=causes)

    def _write(self, kind: int, outputs: list[tensors.Tensor]) -> wire.Frame:
        frame = tensors.write(kind, self.number, outputs)
        if not isinstance(frame, bytes) and (size := sum(map(len, frame))) > self._line.max_reply:
            return self._error_frame(TritonError(f"the outputs take {size} bytes; the limit is {self._line.max_reply}"))
        return frame


def _message(error: TritonError) -> str:
    """It is never empty, which on a gRPC stream means success."""
    return error.message()[:MAX_MESSAGE] or "the model gave an error without a message"


def _log_late(error: BaseException) -> None:
    logs.write(sys.stderr, logging.ERROR, f"execute raised {type(error).__name__} after its requests had ended")


class Answer(Call):
    """A list of requests, which are answered together."""

    def __init__(self, line: Line, number: int, count: int) -> None:
        super().__init__(line, number)
        self._outcomes: list[Outcome] = [None] * count
        self._unanswered = count

    def deliver(self, place: int, outcome: Outcome, final: bool) -> None:
        with self._lock:
            if outcome is not None:
                self._outcomes[place] = outcome
            self._unanswered -= final
            if self._unanswered == 0:
                self._end(self._frame())

    def _frame(self) -> wire.Frame:
        if len(self._outcomes) == 1:
            only = self._outcomes[0]
            return self._error_frame(only) if isinstance(only, TritonError) else self._write(wire.DONE, only or [])
        outputs: list[tensors.Tensor] = []
        counts, errors = [], {}
        for place, outcome in enumerate(self._outcomes):
            if isinstance(outcome, TritonError):
                errors[place] = {"error": _message(outcome), "code": CODES[outcome.code()]}
                outcome = None
            outputs += outcome or ()
            counts.append(len(outcome or ()))
        index = np.frombuffer(json.dumps({"counts": counts, "errors": errors}).encode(), np.uint8)
        return self._write(wire.DONE, [*outputs, tensors.Tensor("index", index)])


class Stream(Call):
    """One request of a decoupled model. The parent takes one response at a time, which the model need not wait for."""

    def __init__(self, line: Line, number: int) -> None:
        super().__init__(line, number)
        self._moved = threading.Condition(self._lock)
        self._backlog: collections.deque[bytes] = collections.deque()
        self._size, self._asked = 0, True
        # The frame that ends the call, once the backlog is gone.
        self._last: bytes | None = None

    def deliver(self, place: int, outcome: Outcome, final: bool) -> None:
        last, response = end_of_stream(self.number) if final else None, None
        if isinstance(outcome, TritonError):
            last = self._error_frame(outcome)
        elif outcome is not None:
            response = tensors.whole(self._write(wire.RESPONSE, outcome))
            if wire.HEADER.unpack_from(response)[0] != wire.RESPONSE:
                last, response = response, None
        with self._lock:
            while response and self._size > MAX_BACKLOG and not self._stopped:
                if not self._moved.wait(PATIENCE):
                    message = f"the caller has read nothing for {PATIENCE:.0f} s, while {self._size} bytes waited"
                    self._stopped = True
                    self._end(wire.json_frame(wire.FAILED, self.number, message=message, code="deadline_exceeded"))
            self._add(response, last)

    def fail(self, error: BaseException) -> None:
        with self._lock:
            if self._last is not None:
                _log_late(error)
            self._add(None, failures.failure_frame(self.number, error))

    def stop(self) -> None:
        super().stop()
        with self._lock:
            self._backlog.clear()
            self._moved.notify_all()

    def next(self) -> None:
        with self._lock:
            self._asked = True
            self._flush()
            self._moved.notify_all()

    def _add(self, response: bytes | None, last: bytes | None) -> None:
        if self._stopped or self._last is not None:
            return
        if response:
            self._backlog.append(response)
            self._size += len(response) + OVERHEAD
        self._last = last
        self._flush()

    def _flush(self) -> None:
        if self._stopped or self._ended:
            return
        if self._backlog and self._asked:
            response = self._backlog.popleft()
            self._asked, self._size = False, self._size - len(response) - OVERHEAD
            self._line.channel.send(response)
        if self._last is not None and not self._backlog:
            self._end(self._last)
