"""Finds the code that blocks the event loop, and tells the parent, which logs it and knows whom to blame for a hang."""

import asyncio
import os
import sys
import sysconfig
import threading
from types import FrameType

from . import wire
from .predictor import CALL

# The loop counts as blocked when it has not got round to a callback for PATIENCE seconds. It is asked every INTERVAL.
PATIENCE, INTERVAL = 1.0, 0.25
LIBRARIES = (os.path.dirname(__file__), "<", *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")))


class Watchdog:
    def __init__(self, loop: asyncio.AbstractEventLoop, channel: wire.Channel) -> None:
        """It must be made on the loop's thread."""
        self._loop, self._channel = loop, channel
        self._watched, self._folder = threading.get_ident(), os.getcwd() + os.sep
        self._stopped = threading.Event()
        threading.Thread(target=self._watch, name="event-loop-watchdog", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _watch(self) -> None:
        while not self._stopped.wait(INTERVAL):
            answered = threading.Event()
            self._loop.call_soon_threadsafe(answered.set)
            told = None
            while not answered.wait(INTERVAL if told else PATIENCE) and not self._stopped.is_set():
                found = self._look()
                if found is not None and found != told:
                    told = found
                    self._channel.send(wire.json_frame(wire.BLOCKED, 0, call=found[0], place=found[1]))
            if told:
                self._channel.send(wire.json_frame(wire.BLOCKED, 0))

    def _look(self) -> tuple[int, str] | None:
        """Returns the call that the loop works for now, and the innermost place in the user's code, if it is in any."""
        frames: list[FrameType] = []
        frame = sys._current_frames().get(self._watched)
        while frame is not None and frame.f_code is not asyncio.Handle._run.__code__:
            frames.append(frame)
            frame = frame.f_back
        if frame is None or not frames:
            return None  # It is between callbacks, and only short of time.
        # Every callback, and so every step of a task, runs in the context that it was made in.
        context = getattr(frame.f_locals.get("self"), "_context", None)
        call = context.get(CALL, 0) if context is not None else 0
        own = next((each for each in frames if not each.f_code.co_filename.startswith(LIBRARIES)), frames[0])
        file = own.f_code.co_filename.removeprefix(self._folder)
        return call, f"{file}, line {own.f_lineno}, in {own.f_code.co_name}"
