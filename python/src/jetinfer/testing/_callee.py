"""Gives plain and async code alike the four methods of a model."""

import asyncio
import contextlib
import threading
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from concurrent.futures import Future
from typing import Any

from .._values import Outputs

# What a generator gives when it has ended, since StopIteration cannot pass through a future.
_END = object()


class Runner:
    """Runs one model's code as its own process would, whether the caller is plain or async.

    Async code runs on one loop in a thread of its own, so what `load` has opened works in every call. Plain code runs
    one call at a time, on the caller's thread unless that would block the caller's loop.
    """

    def __init__(self) -> None:
        self._one_at_a_time = threading.RLock()
        self._starting = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None

    def run(self, step: Callable[[], Any], is_async: bool) -> Any:
        if not is_async:
            with self._one_at_a_time:
                return step()
        future = self._submit(step)
        try:
            return future.result()
        finally:
            future.cancel()

    async def arun(self, step: Callable[[], Any], is_async: bool) -> Any:
        if is_async:
            return await asyncio.wrap_future(self._submit(step))
        return await asyncio.to_thread(self.run, step, is_async=False)

    def _submit(self, step: Callable[[], Awaitable[Any]]) -> Future[Any]:
        async def call() -> Any:
            return await step()

        with self._starting:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                threading.Thread(target=_serve, args=[self._loop], daemon=True).start()
                weakref.finalize(self, self._loop.call_soon_threadsafe, self._loop.stop)
        return asyncio.run_coroutine_threadsafe(call(), self._loop)


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    with contextlib.closing(loop):
        loop.run_forever()


class Callee:
    """A subclass says how to start a call, and how to read what that gives."""

    _runner: Runner
    _is_async: bool

    def predict(self, /, **inputs: Any) -> Outputs:
        """Calls the model, and returns the dict of its outputs."""
        call = self._answer(inputs)
        with self._guard():
            return self._read(self._runner.run(call, self._is_async), streamed=False)

    async def apredict(self, /, **inputs: Any) -> Outputs:
        call = self._answer(inputs)
        with self._guard():
            return self._read(await self._runner.arun(call, self._is_async), streamed=False)

    def stream(self, /, **inputs: Any) -> Generator[Outputs, None, None]:
        """Yields the outputs of each response. A model that does not stream gives one."""
        if not self._streams():
            yield self.predict(**inputs)
            return
        advance, close = self._steps(inputs)
        try:
            while True:
                with self._guard():
                    result = self._runner.run(advance, self._is_async)
                    if result is _END:
                        return
                    outputs = self._read(result, streamed=True)
                yield outputs
        finally:
            with self._guard():
                self._runner.run(close, self._is_async)

    async def astream(self, /, **inputs: Any) -> AsyncGenerator[Outputs, None]:
        if not self._streams():
            yield await self.apredict(**inputs)
            return
        advance, close = self._steps(inputs)
        try:
            while True:
                with self._guard():
                    result = await self._runner.arun(advance, self._is_async)
                    if result is _END:
                        return
                    outputs = self._read(result, streamed=True)
                yield outputs
        finally:
            with self._guard():
                await self._runner.arun(close, self._is_async)

    def _steps(self, inputs: dict[str, Any]) -> tuple[Callable[[], Any], Callable[[], Any]]:
        responses = self._responses(inputs)
        if not self._is_async:
            return lambda: next(responses, _END), responses.close
        # A step that was cancelled is still unwinding when its caller goes on to close the generator.
        running = asyncio.Lock()

        async def advance() -> Any:
            async with running:
                return await anext(responses, _END)

        async def close() -> None:
            async with running:
                await responses.aclose()

        return advance, close

    def _answer(self, inputs: dict[str, Any]) -> Callable[[], Any]:
        """Returns the function that gives one answer."""
        raise NotImplementedError

    def _streams(self) -> bool:
        raise NotImplementedError

    def _responses(self, inputs: dict[str, Any]) -> Any:
        """Returns a generator, plain or async, that has not started."""
        raise NotImplementedError

    def _read(self, result: Any, *, streamed: bool) -> Outputs:
        raise NotImplementedError

    def _guard(self) -> contextlib.AbstractContextManager[None]:
        """Surrounds each stretch of the model's code."""
        return contextlib.nullcontext()
