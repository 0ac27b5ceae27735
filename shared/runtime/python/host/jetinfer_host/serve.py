"""Answers the parent's calls, one at a time, on the main thread."""

import contextlib
import faulthandler
import json
import math
import os
import signal
import struct
import threading
import time
import traceback
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

from . import loading, wire
from .failures import failure_frame
from .outputs import Encoder, Output, OutputError

SOCKET_DESCRIPTOR, CANCEL_DESCRIPTOR = 3, 4
PROGRESS_INTERVAL, PROGRESS_STEP = 0.1, 0.01
PARAMETERS_AT = wire.HEADER.size + 4


class Interrupted(BaseException):
    """Raised inside predict when its result is no longer wanted. `except Exception` lets it pass."""


class Host:
    def __init__(self, channel: wire.Channel) -> None:
        self._channel = channel
        # The numbers of the call that predict is working on, or 0, and of the last call that was cancelled.
        self._running = 0
        self._cancelled = 0
        # Keeps progress frames from the model's threads out of the middle of an answer.
        self._sending = threading.RLock()
        self._states: dict[int, dict[Any, Any]] = {}
        signal.signal(signal.SIGUSR1, self._on_signal)
        os.register_at_fork(after_in_child=self._after_fork)

    def serve(self) -> None:
        """Returns once the model has been unloaded."""
        while True:
            kind, call, frame = self._channel.receive()
            try:
                if kind == wire.PREDICT:
                    answer = self._predict(call, frame)
                elif kind == wire.LOAD:
                    answer = self._load(call, json.loads(frame[wire.HEADER.size :]))
                elif kind == wire.FORGET:
                    answer = self._forget(call, frame)
                else:
                    getattr(self._model, "unload", lambda: None)()
                    answer = wire.json_frame(wire.DONE, call)
            except SystemExit:
                raise
            except Interrupted:
                answer = wire.json_frame(wire.INTERRUPTED, call)
            except BaseException as error:
                answer = failure_frame(call, error)
            with self._sending:
                self._channel.send(answer)
            if kind == wire.UNLOAD:
                return
            # An idle instance holds no tensors.
            del frame, answer

    def _load(self, call: int, config: dict[str, Any]) -> bytes:
        os.chdir(config["dir"])
        folder = Path.cwd()
        if config["source"]:
            module = loading.import_source(config["source"])
        else:
            module = loading.import_entry(folder, config["entry"], config["model"], config["workspace"])
        self._model = loading.create_model(module, config["entry"])
        self._streaming, self._sequences = config["streaming"], config["sequences"]
        self._arguments = loading.declared_arguments(self._model, self._streaming, self._sequences)
        outputs = [Output(**output) for output in config["outputs"]]
        self._encoder = Encoder(outputs, config["max_reply"], self._streaming)
        if hasattr(self._model, "load"):
            context = loading.Context(folder, config["device"], config["parameters"], config["gpu_memory"] or None)
            self._model.load(context)
        return wire.json_frame(wire.DONE, call, takes_progress="progress" in self._arguments)

    def _predict(self, call: int, frame: bytearray) -> bytes:
        end = PARAMETERS_AT + wire.UINT32.unpack_from(frame, wire.HEADER.size)[0]
        inputs = wire.read_tensors(frame, end)
        arguments: dict[str, Any] = {}
        if "parameters" in self._arguments:
            arguments["parameters"] = json.loads(frame[PARAMETERS_AT:end]) if end > PARAMETERS_AT else {}
        if "progress" in self._arguments:
            arguments["progress"] = self._progress(call)
        if self._sequences:
            if (state := self._find_state(frame)) is None:
                return wire.json_frame(wire.LOST, call)
            if "state" in self._arguments:
                arguments["state"] = state
        try:
            self._running = call
            if self._cancelled == call:
                raise Interrupted
            result = self._model.predict(inputs, **arguments)
        except ValueError as error:
            self._running = 0
            return failure_frame(call, error, wire.REFUSED)
        finally:
            self._running = 0
        return self._stream(call, result) if self._streaming else self._encoder.frame(call, result)

    def _stream(self, call: int, responses: Any) -> bytes:
        """Only the generator's own work can be interrupted: never a frame on its way, nor the closing."""
        if not isinstance(responses, Generator):
            raise OutputError(f"predict must give a generator, not {type(responses).__name__}; check its decorators")
        with contextlib.closing(responses):
            while True:
                try:
                    self._running = call
                    if self._cancelled == call:
                        raise Interrupted
                    result = next(responses)
                except StopIteration as end:
                    if end.value is not None:
                        raise OutputError("a streaming predict must yield its outputs, not return them") from None
                    return wire.HEADER.pack(wire.DONE, call, 4) + wire.UINT32.pack(0)
                except ValueError as error:
                    self._running = 0
                    return failure_frame(call, error, wire.REFUSED)
                finally:
                    self._running = 0
                with self._sending:
                    self._channel.send(self._encoder.frame(call, result))
                del result
                if self._channel.receive()[0] == wire.STOP:
                    raise Interrupted

    def _find_state(self, frame: bytearray) -> dict[Any, Any] | None:
        handle, new = wire.STATE.unpack_from(frame, len(frame) - wire.STATE.size)
        if handle == 0:
            return {}
        if new:
            self._states[handle] = {}
        return self._states.get(handle)

    def _forget(self, call: int, frame: bytearray) -> bytes:
        for (handle,) in wire.HANDLE.iter_unpack(frame[wire.HEADER.size :]):
            self._states.pop(handle, None)
        return wire.json_frame(wire.DONE, call)

    def _on_signal(self, _number: int, _frame: object) -> None:
        """The parent names the call on a pipe first, so that an early signal counts and a late one does not."""
        with contextlib.suppress(BlockingIOError):
            if numbers := os.read(CANCEL_DESCRIPTOR, 4096):
                (self._cancelled,) = wire.UINT32.unpack(numbers[-4:])
        if self._running and self._running == self._cancelled:
            self._running = 0
            raise Interrupted

    def _after_fork(self) -> None:
        """A worker process of the model's must not speak for it."""
        self._running = 0
        self._sending = threading.RLock()
        self._channel.close()

    def _progress(self, call: int) -> Callable[[float], None]:
        due, highest = 0.0, 0.0

        def progress(share: float) -> None:
            """Reports how much of the work is done, from 0 to 1. Any thread may call it."""
            nonlocal due, highest
            share = float(share)
            if math.isnan(share):
                return
            share, now = min(max(share, 0.0), 1.0), time.monotonic()
            with self._sending:
                # A real step always goes out, since it may be the last word for an hour.
                stepped = share > highest and share >= min(highest + PROGRESS_STEP, 1.0)
                if self._running == call and (stepped or now >= due):
                    due, highest = now + PROGRESS_INTERVAL, max(share, highest)
                    self._channel.send(wire.HEADER.pack(wire.PROGRESS, call, 8) + struct.pack("<d", share))

        return progress


def main() -> None:
    faulthandler.enable()
    os.set_inheritable(CANCEL_DESCRIPTOR, False)
    os.set_blocking(CANCEL_DESCRIPTOR, False)
    # An ordinary exit would wait for the model's threads while the parent waits for an answer.
    try:
        Host(wire.Channel(SOCKET_DESCRIPTOR)).serve()
    except SystemExit as stop:
        traceback.print_exc()
        os._exit(stop.code if isinstance(stop.code, int) else int(stop.code is not None))
    except BaseException:
        traceback.print_exc()
        os._exit(1)
