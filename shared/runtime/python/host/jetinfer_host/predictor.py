"""What every way of running predict has in common: its arguments, its encoders and the states of sequences."""

import contextvars
import json
import math
import os
import struct
import time
import traceback
from collections.abc import Callable
from typing import Any, NoReturn

from . import wire
from .outputs import Encoder, Output, OutputError

PROGRESS_INTERVAL, PROGRESS_STEP = 0.1, 0.01
PARAMETERS_AT = wire.HEADER.size + 4

# The number of the call that the running code works for, where several are open. Tasks inherit it from their creator.
CALL: contextvars.ContextVar[int] = contextvars.ContextVar("jetinfer_call", default=0)

# Sends a frame about a call, unless it is too late for that.
Report = Callable[[int, bytes], None]


class Interrupted(BaseException):
    """Raised inside predict when its result is no longer wanted. `except Exception` lets it pass."""


class Predictor:
    """A loaded model."""

    def __init__(self, model: Any, arguments: set[str], config: dict[str, Any]) -> None:
        self.model = model
        self.answers = Encoder([Output(**output) for output in config["outputs"]], config["max_reply"], False)
        self.responses = Encoder([Output(**output) for output in config["responses"]], config["max_reply"], True)
        # A generator that may also be called for one answer has a method for each.
        self._streamer = "predict" if config["streaming"] else "stream"
        self._arguments = arguments
        self._sequences: bool = config["sequences"]
        self._states: dict[int, dict[Any, Any]] = {}

    def read(self, call: int, frame: bytearray, report: Report) -> tuple[dict[str, wire.Array], dict[str, Any] | None]:
        """Returns the inputs and the other arguments. Those are None if the call's state has been lost."""
        end = PARAMETERS_AT + wire.UINT32.unpack_from(frame, wire.HEADER.size)[0]
        inputs = wire.read_tensors(frame, end)
        arguments: dict[str, Any] = {}
        if "parameters" in self._arguments:
            arguments["parameters"] = json.loads(frame[PARAMETERS_AT:end]) if end > PARAMETERS_AT else {}
        if "progress" in self._arguments:
            arguments["progress"] = _progress(call, report)
        if self._sequences:
            if (state := self._find_state(frame)) is None:
                return inputs, None
            if "state" in self._arguments:
                arguments["state"] = state
        return inputs, arguments

    def stream(self, inputs: dict[str, wire.Array], arguments: dict[str, Any], expected: type) -> Any:
        """Returns the generator of a streamed call."""
        responses = getattr(self.model, self._streamer)(inputs, **arguments)
        if not isinstance(responses, expected):
            raise OutputError(f"predict must give a generator, not {type(responses).__name__}; check its decorators")
        return responses

    def forget(self, call: int, frame: bytearray) -> bytes:
        for (handle,) in wire.HANDLE.iter_unpack(frame[wire.HEADER.size :]):
            self._states.pop(handle, None)
        return wire.json_frame(wire.DONE, call)

    def _find_state(self, frame: bytearray) -> dict[Any, Any] | None:
        handle, new = wire.STATE.unpack_from(frame, len(frame) - wire.STATE.size)
        if handle == 0:
            return {}
        if new:
            self._states[handle] = {}
        return self._states.get(handle)


def end_of_stream(call: int, returned: object = None) -> bytes:
    if returned is not None:
        raise OutputError("a streaming predict must yield its outputs, not return them") from None
    return wire.HEADER.pack(wire.DONE, call, 4) + wire.UINT32.pack(0)


def leave(error: BaseException) -> NoReturn:
    """Ends the process. An ordinary exit would wait for the model's threads while the parent waits for an answer."""
    traceback.print_exception(error)
    if isinstance(error, SystemExit):
        os._exit(error.code if isinstance(error.code, int) else int(error.code is not None))
    os._exit(1)


def _progress(call: int, report: Report) -> Callable[[float], None]:
    due, highest = 0.0, 0.0

    def progress(share: float) -> None:
        """Reports how much of the work is done, from 0 to 1. Any thread may call it."""
        nonlocal due, highest
        share = float(share)
        if math.isnan(share):
            return
        share, now = min(max(share, 0.0), 1.0), time.monotonic()
        # A real step always goes out, since it may be the last word for an hour.
        stepped = share > highest and share >= min(highest + PROGRESS_STEP, 1.0)
        if stepped or now >= due:
            due, highest = now + PROGRESS_INTERVAL, max(share, highest)
            report(call, wire.HEADER.pack(wire.PROGRESS, call, 8) + struct.pack("<d", share))

    return progress
