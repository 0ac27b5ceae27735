"""Runs many calls of a plain predict at once, each on a thread. The main thread only reads the socket."""

import contextlib
import ctypes
import functools
import queue
import threading
from collections.abc import Callable, Generator
from typing import Any

from . import wire
from .failures import failure_frame
from .predictor import CALL, Interrupted, Predictor, end_of_stream, leave


class Call:
    """An open call, which the main thread may stop at any time."""

    def __init__(self, kind: int, number: int, frame: bytearray) -> None:
        self.kind, self.number, self.frame = kind, number, frame
        # After each response: whether the parent wants another.
        self.verdicts: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._stopped = False
        # The thread that is inside the model's code for this call, if one is.
        self._thread: int | None = None

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            if self._thread is not None:
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(self._thread), ctypes.py_object(Interrupted))
        self.verdicts.put(False)

    def interruptibly(self, work: Callable[[], Any]) -> Any:
        """Only the model's own work can be interrupted: never a frame on its way, nor the closing of a generator."""
        try:
            with self._lock:
                if self._stopped:
                    raise Interrupted
                self._thread = threading.get_ident()
            return work()
        finally:
            with self._lock:
                self._thread = None
            _take_pending_exception()


def _take_pending_exception() -> None:
    """Entering any function raises an exception that another thread has set."""


class Threads:
    def __init__(self, channel: wire.Channel, predictor: Predictor) -> None:
        self._channel, self._predictor = channel, predictor
        self._open: dict[int, Call] = {}
        self._waiting: queue.SimpleQueue[Call] = queue.SimpleQueue()
        self._threads = 0

    def serve(self) -> int:
        """Returns the number of the call that asks for the unload."""
        while True:
            for kind, number, frame in self._channel.receive_all():
                if kind == wire.UNLOAD:
                    return number
                self._take(kind, number, frame)
                del frame

    def _take(self, kind: int, number: int, frame: bytearray) -> None:
        if kind == wire.FORGET:
            self._channel.send(self._predictor.forget(number, frame))
        elif kind in (wire.PREDICT, wire.STREAM):
            self._start(Call(kind, number, frame))
        elif (call := self._open.get(number)) is None:
            pass  # Its answer is on its way.
        elif kind == wire.NEXT:
            call.verdicts.put(True)
        else:
            self._channel.send(wire.HEADER.pack(wire.STOPPING, number, 0))
            call.stop()

    def _start(self, call: Call) -> None:
        """The parent bounds the open calls, and so the threads."""
        self._open[call.number] = call
        self._waiting.put(call)
        if len(self._open) > self._threads:
            self._threads += 1
            threading.Thread(target=self._work, name=f"predict-{self._threads}", daemon=True).start()

    def _work(self) -> None:
        try:
            while True:
                self._answer(self._waiting.get())
        except BaseException as error:
            leave(error)

    def _answer(self, call: Call) -> None:
        CALL.set(call.number)
        try:
            answer = self._predict(call)
        except SystemExit:
            raise
        except Interrupted:
            answer = wire.json_frame(wire.INTERRUPTED, call.number)
        except ValueError as error:
            answer = failure_frame(call.number, error, wire.REFUSED)
        except BaseException as error:
            answer = failure_frame(call.number, error)
        del self._open[call.number]
        self._channel.send(answer)

    def _predict(self, call: Call) -> wire.Frame:
        predictor, number = self._predictor, call.number
        inputs, arguments = predictor.read(number, call.frame, self._report)
        if arguments is None:
            return wire.json_frame(wire.LOST, number)
        if call.kind == wire.PREDICT:
            result = call.interruptibly(functools.partial(predictor.model.predict, inputs, **arguments))
            return predictor.answers.frame(number, result)
        responses = call.interruptibly(functools.partial(predictor.stream, inputs, arguments, Generator))
        with contextlib.closing(responses):
            while True:
                try:
                    result = call.interruptibly(responses.__next__)
                except StopIteration as end:
                    return end_of_stream(number, end.value)
                self._channel.send(predictor.responses.frame(number, result))
                del result
                if not call.verdicts.get():
                    raise Interrupted

    def _report(self, number: int, frame: bytes) -> None:
        if number in self._open:
            self._channel.send(frame)
