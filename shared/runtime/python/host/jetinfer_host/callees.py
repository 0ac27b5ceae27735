"""What context.model gives: another model, called through the parent. Package child describes the frames."""

import contextlib
import functools
import itertools
import json
import os
import queue
import threading
from collections.abc import AsyncGenerator, Callable, Generator, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from . import values, wire
from .loading import ModelError
from .plain import Outputs
from .predictor import CALL, leave

MAX_FRAME, MAX_NAMES = 1 << 30, 1024

Frame = tuple[int, int, bytearray]


class Link:
    """The socket for a process's calls. Two threads serve it, so that nothing can interrupt a frame on its way."""

    def __init__(self, channel: wire.Channel, origin: Callable[[], int], blocks_loop: Callable[[], bool]) -> None:
        """origin gives the number of the parent's call that the running code works for."""
        self._origin, self.blocks_loop = origin, blocks_loop
        self._channel, self._process = channel, os.getpid()
        self._numbers = itertools.count()
        self._outbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._open: dict[int, Callable[[Frame], None]] = {}
        self._named: set[str] = set()
        for work in (self._read, self._write):
            threading.Thread(target=self._serve, args=[work], name="model-calls", daemon=True).start()
        _pass_call_to_pools()

    def _serve(self, work: Callable[[], None]) -> None:
        try:
            while True:
                work()
        except Exception as error:
            leave(error)

    def _write(self) -> None:
        self._channel.send(self._outbox.get())

    def _read(self) -> None:
        for frame in self._channel.receive_all():
            kind, number, _ = frame
            deliver = self._open.get(number) if kind == wire.RESPONSE else self._open.pop(number, None)
            if deliver is not None:
                with contextlib.suppress(RuntimeError):  # Its event loop has been closed.
                    deliver(frame)

    def expect(self, name: str) -> None:
        if name not in self._named and len(self._named) < MAX_NAMES:
            self._named.add(name)
            self.tell(wire.LOAD, name.encode())

    def tell(self, kind: int, body: bytes) -> None:
        """Sends a frame that belongs to no call."""
        self._outbox.put(wire.HEADER.pack(kind, 0, len(body)) + body)

    @contextlib.contextmanager
    def call(
        self,
        kind: int,
        about: dict[str, Any],
        inputs: Any,
        deliver: Callable[[Frame], None],
        write: Callable[[int, int, dict[str, Any], Any], bytes] = values.write,
    ) -> Iterator[None]:
        """Keeps a call open, and stops it if it has not ended by then."""
        if os.getpid() != self._process:
            raise RuntimeError("a model can be called only from the model's own process, not from one that it started")
        number = next(self._numbers) % 0xFFFFFFFF + 1
        frame = write(kind, number, {**about, "for": self._origin()}, inputs)
        if len(frame) > MAX_FRAME:
            raise ModelError(f'calling "{about["model"]}": the inputs take more than {MAX_FRAME} bytes', "too_large")
        try:
            self._open[number] = deliver
            self._outbox.put(frame)
            del frame
            yield
        finally:
            if self._open.pop(number, None) is not None:
                self._outbox.put(wire.HEADER.pack(wire.STOP, number, 0))

    def take(self, name: str, frame: Frame, read: Callable[[bytearray], Any] = values.read) -> Any:
        """Returns None at the end of a stream. Taking a response lets the next one come."""
        kind, number, content = frame
        if kind == wire.FAILED:
            failure = json.loads(content[wire.HEADER.size :])
            raise ModelError(f'calling "{name}": {failure["error"]}', failure["code"])
        if kind == wire.RESPONSE:
            self._outbox.put(wire.HEADER.pack(wire.NEXT, number, 0))
        return read(content) if len(content) > wire.HEADER.size else None


def _pass_call_to_pools() -> None:
    """Lets the work that a request gives to a pool of threads count as that request's, as asyncio.to_thread does."""
    submit: Any = ThreadPoolExecutor.submit

    def work_for(call: int, work: Callable[[], Any]) -> Any:
        CALL.set(call)
        return work()

    @functools.wraps(submit)
    def submit_for_call(self: ThreadPoolExecutor, work: Any, /, *args: Any, **kwargs: Any) -> Any:
        return submit(self, work_for, CALL.get(), functools.partial(work, *args, **kwargs))

    ThreadPoolExecutor.submit = submit_for_call  # type: ignore[method-assign,assignment]


class Callee:
    """Another model. Any number of threads and tasks may use it at once."""

    def __init__(
        self, link: Link, name: str, version: int | None, parameters: Mapping[str, Any] | None, timeout: float | None
    ) -> None:
        if not isinstance(name, str):
            raise TypeError(f"a model's name is text, not {type(name).__name__}")
        if version is not None and not (isinstance(version, int) and version > 0):
            raise TypeError(f"version is {version!r}; give a whole number from 1 up")
        if timeout is not None and not 0 < timeout < 1e9:
            raise TypeError(f"timeout is {timeout!r}; give a number of seconds above 0")
        self.name, self._link = name, link
        self._about = {"model": name, "version": version or 0, "timeout": max(int(timeout * 1e9), 1) if timeout else 0}
        if parameters:
            self._about["parameters"] = dict(parameters)
        link.expect(name)

    def __repr__(self) -> str:
        return f"context.model({self.name!r})"

    def predict(self, /, **inputs: Any) -> Outputs:
        """Calls the model, and returns the dict of its outputs."""
        frames = self._blocking_queue("predict")
        with self._link.call(wire.PREDICT, self._about, inputs, frames.put):
            return self._answer(frames.get())

    async def apredict(self, /, **inputs: Any) -> Outputs:
        frames, deliver = _async_queue()
        with self._link.call(wire.PREDICT, self._about, inputs, deliver):
            return self._answer(await frames.get())

    def stream(self, /, **inputs: Any) -> Generator[Outputs, None, None]:
        """Yields the outputs of each response. Closing it stops the model."""
        frames = self._blocking_queue("stream")
        with self._link.call(wire.STREAM, self._about, inputs, frames.put):
            while (outputs := self._link.take(self.name, frames.get())) is not None:
                yield outputs

    async def astream(self, /, **inputs: Any) -> AsyncGenerator[Outputs, None]:
        frames, deliver = _async_queue()
        with self._link.call(wire.STREAM, self._about, inputs, deliver):
            while (outputs := self._link.take(self.name, await frames.get())) is not None:
                yield outputs

    def _answer(self, frame: Frame) -> Outputs:
        outputs: Outputs | None = self._link.take(self.name, frame)
        assert outputs is not None
        return outputs

    def _blocking_queue(self, method: str) -> "queue.SimpleQueue[Frame]":
        if self._link.blocks_loop():
            raise RuntimeError(f"{self!r}.{method} would hold up every call of this async model; use a{method}")
        return queue.SimpleQueue()


def _async_queue() -> tuple[Any, Callable[[Frame], Any]]:
    """Returns a queue of the running event loop, and what puts into it from any thread."""
    import asyncio

    frames: asyncio.Queue[Frame] = asyncio.Queue()
    loop = asyncio.get_running_loop()
    return frames, lambda frame: loop.call_soon_threadsafe(frames.put_nowait, frame)
