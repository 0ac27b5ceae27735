"""Follows a task that has been submitted."""

import asyncio
import math
import time
from dataclasses import dataclass
from typing import Literal

import httpx

from . import errors
from ._http import Gateway, duration, segment
from ._retries import PASSING, Request
from ._values import Outputs, decode

State = Literal["queued", "running", "succeeded", "failed", "cancelled"]
Priority = Literal["high", "normal", "low"]

# It stays under the idle limit of common proxies.
_POLL_TIME = 25.0
# A gateway that drains answers polls at once, and one that is away refuses them at once.
_POLL_PAUSE = 0.5


@dataclass(frozen=True)
class Status:
    """A task at one moment."""

    id: str
    model: str
    version: int
    state: State
    attempts: int
    progress: float
    # Why the last attempt failed.
    error: errors.Error | None
    priority: Priority = "normal"

    @property
    def finished(self) -> bool:
        return self.state in ("succeeded", "failed", "cancelled")


def read_status(response: httpx.Response) -> Status:
    try:
        task = response.json()
        error = errors.from_code(task.get("code", ""), task["error"]) if "error" in task else None
        counts = task.get("attempts", 0), task.get("progress", 0.0)
        priority = task.get("priority", "normal")
        return Status(task["id"], task["model"], task["version"], task["state"], *counts, error, priority)
    except (ValueError, LookupError, TypeError):
        raise errors.Error(f"this is not the answer of a jetinfer gateway: {response.content[:200]!r}") from None


class Task:
    """A request that the mesh keeps until it is done. Its id finds it again, from any process."""

    def __init__(self, gateway: Gateway, id: str) -> None:
        self.id = id
        self._gateway = gateway
        self._path = f"/api/tasks/{segment(id)}"

    def __repr__(self) -> str:
        return f"<jetinfer.Task {self.id}>"

    def result(self, timeout: float | None = None) -> Outputs:
        """Waits for the task, and returns its outputs or raises its error.

        The wait outlasts a gateway or broker that is away. After timeout seconds it raises NotFinished.
        """
        wait = _Wait(self.id, self._path, timeout)
        while True:
            try:
                status = read_status(self._gateway.send(wait.poll()))
                if status.finished:
                    break
                pause = wait.pause_after(status)
            except errors.Error as error:
                pause = wait.pause_after(error)
            time.sleep(pause)
        return decode(self._gateway.send(self._fetch(status)).content)

    async def aresult(self, timeout: float | None = None) -> Outputs:
        wait = _Wait(self.id, self._path, timeout)
        while True:
            try:
                status = read_status(await self._gateway.asend(wait.poll()))
                if status.finished:
                    break
                pause = wait.pause_after(status)
            except errors.Error as error:
                pause = wait.pause_after(error)
            await asyncio.sleep(pause)
        return decode((await self._gateway.asend(self._fetch(status))).content)

    def status(self) -> Status:
        """Asks for the task's state and progress, without waiting for it."""
        return read_status(self._gateway.send(Request("GET", self._path)))

    async def astatus(self) -> Status:
        return read_status(await self._gateway.asend(Request("GET", self._path)))

    def cancel(self) -> Status:
        """Cancels a queued task, or interrupts a running one. It raises Conflict if that has succeeded or failed."""
        return read_status(self._gateway.send(Request("POST", f"{self._path}/cancel")))

    async def acancel(self) -> Status:
        return read_status(await self._gateway.asend(Request("POST", f"{self._path}/cancel")))

    def _fetch(self, status: Status) -> Request:
        """A failed task's error is raised from its status, since that of its result could pass for the gateway's."""
        if status.state == "failed" and status.error is not None:
            raise status.error
        return Request("GET", f"{self._path}/result", {"exact": "true"})


class _Wait:
    """The polls for one task."""

    def __init__(self, id: str, path: str, timeout: float | None) -> None:
        self._id, self._path = id, path
        self._deadline = time.monotonic() + (math.inf if timeout is None else timeout)

    def poll(self) -> Request:
        left = max(self._deadline - time.monotonic(), 0)
        query = {"wait": duration(min(left, _POLL_TIME))}
        return Request("GET", self._path, query, timeout=None if left == math.inf else left)

    def pause_after(self, outcome: Status | errors.Error) -> float:
        """Returns the seconds until the next poll, or raises if there is to be none."""
        if isinstance(outcome, Status):
            pause, reason = _POLL_PAUSE, f"is still {outcome.state}"
        elif isinstance(outcome, PASSING):
            pause, reason = outcome.retry_after or _POLL_PAUSE, f"may not have finished: {outcome}"
        else:
            raise outcome
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise errors.NotFinished(f"task {self._id} {reason}")
        return min(pause, left)
