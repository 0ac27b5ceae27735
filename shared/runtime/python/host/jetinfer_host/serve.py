"""Loads the model and answers the parent's calls: one at a time on the main thread, or by eventloop or threads."""

import contextlib
import faulthandler
import inspect
import json
import os
import signal
import threading
from collections.abc import Callable, Generator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import loading, wire
from .failures import failure_frame
from .predictor import CALL, Interrupted, Predictor, end_of_stream, leave

# These are imported only for the models that need them, since asyncio and ctypes take long.
if TYPE_CHECKING:
    from .callees import Callee, Link
    from .eventloop import Loop, Tasks
    from .threads import Threads
    from .triton.serving import Server

SOCKET_DESCRIPTOR, CANCEL_DESCRIPTOR, CALLS_DESCRIPTOR, WINDOW_DESCRIPTOR = 3, 4, 5, 6


class Host:
    def __init__(self, channel: wire.Channel) -> None:
        self._channel = channel
        self._send: Callable[[bytes], None] = channel.send
        # The numbers of the call that predict is working on, or 0, and of the last call that was cancelled.
        self._running = 0
        self._cancelled = 0
        self._loop: Loop | None = None
        # What takes over the socket from the load to the unload, if the model has many calls open.
        self._many: Tasks | Threads | Server | None = None
        # The socket for calls of other models is there only in a replica, and is served once the model names one.
        self._calls: wire.Channel | None = None
        self._link: Link | None = None
        self._linking = threading.Lock()
        self._is_async = False
        signal.signal(signal.SIGUSR1, self._on_signal)
        os.register_at_fork(after_in_child=self._after_fork)

    def serve(self) -> None:
        """Returns once the model has been unloaded."""
        while True:
            if self._many is None:
                kind, call, frame = self._channel.receive()
            else:
                kind, call, frame = wire.UNLOAD, self._many.serve(), bytearray()
            try:
                if kind == wire.PREDICT or kind == wire.STREAM:
                    answer = self._predict(kind, call, frame)
                elif kind == wire.LOAD:
                    answer = self._load(call, json.loads(frame[wire.HEADER.size :]))
                elif kind == wire.FORGET:
                    answer = self._predictor.forget(call, frame)
                else:
                    answer = self._unload(call)
            except SystemExit:
                raise
            except Interrupted:
                answer = wire.json_frame(wire.INTERRUPTED, call)
            except BaseException as error:
                answer = failure_frame(call, error)
            # The inputs need not lie beside the parent's copy of the outputs.
            del frame
            if isinstance(answer, bytes):
                self._send(answer)
            else:
                self._channel.send(answer)
            if kind == wire.UNLOAD:
                return
            # An idle instance holds no tensors.
            del answer

    def _load(self, call: int, config: dict[str, Any]) -> bytes:
        if config["calls"]:
            self._calls = wire.Channel(CALLS_DESCRIPTOR)
        os.chdir(config["dir"])
        if config["triton"]:
            return self._load_triton(call, config)
        folder = Path.cwd()
        if config["source"]:
            module = loading.import_source(config["source"])
        else:
            module = loading.import_entry(folder, config["entry"], config["model"], config["workspace"])
        model = loading.create_model(module, config["entry"])
        if config["typed"]:
            from .typed.adapter import adapt

            model = adapt(model, config["typed"])
        arguments = loading.declared_arguments(model, config["streaming"], config["sequences"])
        self._model, self._predictor = model, Predictor(model, arguments, config)
        self._is_async = is_async = loading.is_async(model.predict)
        if is_async:
            from .eventloop import Loop

            self._loop = Loop(config["concurrency"], background=False)
        if hasattr(model, "load"):
            memory = config["gpu_memory"] or None
            context = loading.Context(folder, config["device"], config["parameters"], memory, self._callee)
            self._complete(model.load(context))
        if is_async or config["threads"]:
            self._take_many(is_async)
        elif "progress" not in arguments:
            self._send = self._channel.send_alone
        return wire.json_frame(
            wire.DONE,
            call,
            takes_progress="progress" in arguments,
            concurrency=config["concurrency"] if self._many else 0,
            # A step of a sequence runs to its end, so that it does not leave the state half changed.
            cancels=is_async and not config["sequences"],
        )

    def _load_triton(self, call: int, config: dict[str, Any]) -> bytes:
        from .triton.serving import Server

        server = Server(self._channel, self._calls, config)
        self._many, self._model = server, server.model
        faulthandler.register(signal.SIGUSR1)
        if not server.multiplexed:
            return wire.json_frame(wire.DONE, call, listens=True)
        return wire.json_frame(wire.DONE, call, concurrency=config["concurrency"], cancels=not config["sequences"])

    def _callee(
        self,
        name: str,
        *,
        version: int | None = None,
        parameters: Mapping[str, Any] | None = None,
        timeout: float | None = None,
    ) -> "Callee":
        """Gives another model of the mesh. Its name is looked up at each call."""
        from .callees import Callee, Link

        if self._calls is None:
            raise loading.ContractError("only a model that a replica hosts can call others")
        with self._linking:
            self._link = self._link or Link(self._calls, lambda: self._running or CALL.get(), self._blocks_loop)
        return Callee(self._link, name, version, parameters, timeout)

    def _blocks_loop(self) -> bool:
        return self._is_async and self._many is not None and threading.current_thread() is threading.main_thread()

    def _take_many(self, is_async: bool) -> None:
        if is_async and self._loop:
            from .eventloop import Tasks

            self._many = Tasks(self._channel, self._predictor, self._loop)
        else:
            from .threads import Threads

            self._many = Threads(self._channel, self._predictor)
        # Calls are now stopped by a frame, and the signal comes only before the process is killed for a hang.
        faulthandler.register(signal.SIGUSR1)

    def _complete(self, outcome: Any) -> None:
        """Waits for a load or an unload that is async."""
        if not inspect.isawaitable(outcome):
            return
        from .eventloop import Loop

        self._loop = self._loop or Loop(1, background=True)
        self._loop.complete(outcome)

    def _unload(self, call: int) -> bytes:
        self._is_async = False  # No call is left to be held up.
        self._complete(getattr(self._model, "unload", lambda: None)())
        if self._loop:
            self._loop.cancel_tasks()
        return wire.json_frame(wire.DONE, call)

    def _predict(self, kind: int, call: int, frame: bytearray) -> wire.Frame:
        predictor = self._predictor
        inputs, arguments = predictor.read(call, frame, self._report)
        if arguments is None:
            return wire.json_frame(wire.LOST, call)
        try:
            self._running = call
            if self._cancelled == call:
                raise Interrupted
            if kind == wire.PREDICT:
                result = predictor.model.predict(inputs, **arguments)
            else:
                result = predictor.stream(inputs, arguments, Generator)
        except ValueError as error:
            self._running = 0
            return failure_frame(call, error, wire.REFUSED)
        finally:
            self._running = 0
        return predictor.answers.frame(call, result) if kind == wire.PREDICT else self._stream(call, result)

    def _stream(self, call: int, responses: Generator[Any, None, Any]) -> bytes:
        """Only the generator's own work can be interrupted: never a frame on its way, nor the closing."""
        with contextlib.closing(responses):
            while True:
                try:
                    self._running = call
                    if self._cancelled == call:
                        raise Interrupted
                    result = next(responses)
                except StopIteration as end:
                    return end_of_stream(call, end.value)
                except ValueError as error:
                    self._running = 0
                    return failure_frame(call, error, wire.REFUSED)
                finally:
                    self._running = 0
                self._channel.send(self._predictor.responses.frame(call, result))
                del result
                if self._channel.receive()[0] == wire.STOP:
                    raise Interrupted

    def _report(self, call: int, frame: bytes) -> None:
        """The lock keeps a thread of the model's from reporting after the answer, when the parent does not read."""
        with self._channel.sending:
            if self._running == call:
                self._channel.send(frame)

    def _on_signal(self, _number: int, _frame: object) -> None:
        """The parent names the call on a pipe first, so that an early signal counts and a late one does not."""
        with contextlib.suppress(BlockingIOError):
            if numbers := os.read(CANCEL_DESCRIPTOR, 4096):
                (self._cancelled,) = wire.UINT32.unpack(numbers[-4:])
        if self._running and self._running == self._cancelled:
            self._running = 0
            raise Interrupted

    def _after_fork(self) -> None:
        self._running = 0
        self._channel.close_in_fork()
        if self._calls is not None:
            self._calls.close_in_fork()


def main() -> None:
    faulthandler.enable()
    os.set_inheritable(CANCEL_DESCRIPTOR, False)
    os.set_blocking(CANCEL_DESCRIPTOR, False)
    try:
        Host(wire.Channel(SOCKET_DESCRIPTOR, WINDOW_DESCRIPTOR)).serve()
    except BaseException as error:
        leave(error)
