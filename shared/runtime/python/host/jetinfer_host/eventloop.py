"""Runs a model's async methods. An async predict has the main thread's event loop, with a task for each call."""

import asyncio
import contextlib
import os
import threading
from collections.abc import AsyncGenerator, Awaitable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from . import wire
from .failures import failure_frame
from .predictor import CALL, Predictor, end_of_stream, leave
from .watchdog import Watchdog

# How long the tasks that a model leaves behind have to end, after its unload.
FAREWELL = 1.0


class Loop:
    """The one event loop of a model, so that what load makes can be used by predict and closed by unload."""

    def __init__(self, concurrency: int, background: bool) -> None:
        """A plain predict needs the main thread, so the loop of its async load runs in the background."""
        # Not the policy's loop: the watchdog reads the frames of this one.
        self.loop = asyncio.SelectorEventLoop()
        self._background = background
        if background:
            threading.Thread(target=self._run_forever, name="event-loop", daemon=True).start()
            return
        # With Python's few threads, calls that use asyncio.to_thread would wait for each other.
        self.loop.set_default_executor(ThreadPoolExecutor(max(concurrency, min(32, (os.cpu_count() or 1) + 4))))
        asyncio.set_event_loop(self.loop)

    def _run_forever(self) -> None:
        try:
            self.loop.run_forever()
        except BaseException as error:
            leave(error)

    def complete(self, work: Awaitable[Any]) -> None:
        """Waits for load or unload. Their exception is raised here, so that its traceback has none of asyncio."""

        async def outcome() -> BaseException | None:
            try:
                await work
            except BaseException as error:
                return error
            return None

        if self._background:
            error = asyncio.run_coroutine_threadsafe(outcome(), self.loop).result()
        else:
            error = self.loop.run_until_complete(outcome())
        if error is not None:
            raise error

    def cancel_tasks(self) -> None:
        async def cancel() -> None:
            if others := asyncio.all_tasks() - {asyncio.current_task()}:
                for task in others:
                    task.cancel()
                await asyncio.wait(others, timeout=FAREWELL)

        self.complete(cancel())


class Call:
    """An open call."""

    task: "asyncio.Task[None]"

    def __init__(self, kind: int, number: int) -> None:
        self.kind, self.number = kind, number
        self.started = self.stopped = False
        # What a stream waits for after each response.
        self.next: asyncio.Future[None] | None = None


class Tasks:
    def __init__(self, channel: wire.Channel, predictor: Predictor, loop: Loop) -> None:
        self._channel, self._predictor, self._loop = channel, predictor, loop.loop
        self._open: dict[int, Call] = {}
        self._unload: asyncio.Future[int] = self._loop.create_future()

    def serve(self) -> int:
        """Returns the number of the call that asks for the unload."""
        asyncio.set_event_loop(self._loop)  # A load that used asyncio.run has unset it.
        self._loop.add_reader(self._channel.descriptor, self._read)
        watchdog = Watchdog(self._loop, self._channel)
        try:
            return self._loop.run_until_complete(self._unload)
        finally:
            watchdog.stop()
            self._loop.remove_reader(self._channel.descriptor)

    def _read(self) -> None:
        try:
            for kind, number, frame in self._channel.receive_all():
                self._take(kind, number, frame)
        except Exception as error:
            leave(error)  # The loop would only log it, and read again.

    def _take(self, kind: int, number: int, frame: bytearray) -> None:
        if kind in (wire.PREDICT, wire.STREAM):
            new = self._open[number] = Call(kind, number)
            new.task = self._loop.create_task(self._answer(new, frame))
        elif kind == wire.UNLOAD:
            self._unload.set_result(number)
        elif kind == wire.FORGET:
            self._channel.send(self._predictor.forget(number, frame))
        elif (call := self._open.get(number)) is None:
            pass  # Its answer is on its way.
        elif kind == wire.STOP:
            self._channel.send(wire.HEADER.pack(wire.STOPPING, number, 0))
            call.stopped = True
            # A task that is cancelled before its first step runs none of its code, and so would never answer.
            if call.started:
                call.task.cancel()
        elif call.next is not None and not call.next.done():
            call.next.set_result(None)

    async def _answer(self, call: Call, frame: bytearray) -> None:
        number, call.started = call.number, True
        CALL.set(number)
        try:
            if call.stopped:
                raise asyncio.CancelledError
            answer = await self._predict(call, frame)
        except SystemExit as error:
            leave(error)
        except ValueError as error:
            answer = failure_frame(number, error, wire.REFUSED)
        except BaseException as error:
            interrupted = call.stopped and isinstance(error, asyncio.CancelledError)
            answer = wire.json_frame(wire.INTERRUPTED, number) if interrupted else failure_frame(number, error)
        del self._open[number]
        self._channel.send(answer)

    async def _predict(self, call: Call, frame: bytearray) -> wire.Frame:
        predictor, number = self._predictor, call.number
        inputs, arguments = predictor.read(number, frame, self._report)
        if arguments is None:
            return wire.json_frame(wire.LOST, number)
        if call.kind == wire.PREDICT:
            return predictor.answers.frame(number, await predictor.model.predict(inputs, **arguments))
        async with contextlib.aclosing(predictor.stream(inputs, arguments, AsyncGenerator)) as responses:
            async for result in responses:
                if call.stopped:  # The generator has swallowed its cancellation.
                    raise asyncio.CancelledError
                call.next = self._loop.create_future()
                self._channel.send(predictor.responses.frame(number, result))
                del result
                await call.next
        return end_of_stream(number)

    def _report(self, number: int, frame: bytes) -> None:
        if number in self._open:
            self._channel.send(frame)
