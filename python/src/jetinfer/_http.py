"""Sends requests to one gateway, from threads and from event loops."""

import asyncio
import contextlib
import ipaddress
import os
import ssl
import threading
import time
from collections.abc import AsyncGenerator, Generator, Iterator, Mapping
from typing import Any
from urllib.parse import quote

import httpx

from ._events import Events
from ._retries import Attempts, Request, answer_error, connection_error
from ._values import Outputs
from .errors import Error

_CONNECT_TIMEOUT = 10.0
# The routes for tasks hold a poll for 25 s, and wait for a broker for 20 s.
_SILENCE_LIMIT = 60.0
# The gateway's own answer at a deadline says more than ours can, so it gets this long to arrive.
_GRACE = 2.0
# An idle connection is dropped long before a gateway or proxy would, so that no request meets one that is closing.
_LIMITS = httpx.Limits(max_connections=1024, max_keepalive_connections=32, keepalive_expiry=4)


class Gateway:
    """Holds a pool of connections for each process and event loop, since none can use another's."""

    def __init__(self, url: str, headers: Mapping[str, str], retries: int, verify: ssl.SSLContext | bool) -> None:
        address = _parse_url(url)
        self.url = str(address.copy_with(userinfo=b"")).rstrip("/")
        self._retries = retries
        # Loading the certificates takes longer than many calls, and plain HTTP needs none.
        context = httpx.create_ssl_context(verify) if address.scheme == "https" else False
        self._settings: dict[str, Any] = {
            "base_url": address,
            "headers": {"Accept-Encoding": "identity", **headers},
            "verify": context,
            "limits": _LIMITS,
            "trust_env": not _is_loopback(address.host),
        }
        self._lock = threading.Lock()
        self._pools: dict[int, httpx.Client] = {}
        self._async_pools: dict[asyncio.AbstractEventLoop, tuple[httpx.AsyncClient, AsyncGenerator[None, None]]] = {}

    def send(self, request: Request, *, stream: bool = False) -> httpx.Response:
        """Returns a successful answer. With stream, its body is unread and the caller must close it."""
        pool = self._pool()
        attempts = Attempts(request, self._retries)
        while True:
            try:
                with self._translating(request):
                    response = pool.send(_build(pool, request, attempts), stream=stream)
                    if response.is_success:
                        return response
                    with contextlib.closing(response):
                        response.read()
                raise answer_error(response)
            except Error as error:
                pause = attempts.pause_after(error)
                if pause is None:
                    raise
            time.sleep(pause)

    async def asend(self, request: Request, *, stream: bool = False) -> httpx.Response:
        pool = await self._async_pool()
        attempts = Attempts(request, self._retries)
        while True:
            try:
                with self._translating(request):
                    response = await pool.send(_build(pool, request, attempts), stream=stream)
                    if response.is_success:
                        return response
                    async with contextlib.aclosing(response):
                        await response.aread()
                raise answer_error(response)
            except Error as error:
                pause = attempts.pause_after(error)
                if pause is None:
                    raise
            await asyncio.sleep(pause)

    def stream(self, request: Request) -> Generator[Outputs, None, None]:
        events = Events()
        with contextlib.closing(self.send(request, stream=True)) as response, self._translating(request):
            for chunk in response.iter_bytes():
                yield from events.feed(chunk)
        events.finish()

    async def astream(self, request: Request) -> AsyncGenerator[Outputs, None]:
        events = Events()
        async with contextlib.aclosing(await self.asend(request, stream=True)) as response:
            with self._translating(request):
                async for chunk in response.aiter_bytes():
                    for outputs in events.feed(chunk):
                        yield outputs
        events.finish()

    def close(self) -> None:
        with self._lock:
            pool = self._pools.pop(os.getpid(), None)
        if pool is not None:
            pool.close()

    async def aclose(self) -> None:
        self.close()
        with self._lock:
            entry = self._async_pools.pop(asyncio.get_running_loop(), None)
        if entry is not None:
            await entry[1].aclose()

    @contextlib.contextmanager
    def _translating(self, request: Request) -> Iterator[None]:
        try:
            yield
        except httpx.RequestError as cause:
            raise connection_error(cause, request, self.url) from cause

    def _pool(self) -> httpx.Client:
        """A forked process that used its parent's sockets could read the answer to another's request."""
        pid = os.getpid()
        if pid not in self._pools:
            self._pools.setdefault(pid, httpx.Client(**self._settings))
        return self._pools[pid]

    async def _async_pool(self) -> httpx.AsyncClient:
        loop = asyncio.get_running_loop()
        entry = self._async_pools.get(loop)
        if entry is None:
            pool = httpx.AsyncClient(**self._settings)
            entry = pool, _close_with_loop(pool)
            with self._lock:
                running = {other: kept for other, kept in self._async_pools.items() if not other.is_closed()}
                self._async_pools = {**running, loop: entry}
            await anext(entry[1])
        return entry[0]


async def _close_with_loop(pool: httpx.AsyncClient) -> AsyncGenerator[None, None]:
    """A loop closes its unfinished generators before it ends, which is its only notice to those who hold sockets."""
    try:
        yield
    finally:
        await pool.aclose()


def _build(pool: httpx.Client | httpx.AsyncClient, request: Request, attempts: Attempts) -> httpx.Request:
    query, left = request.query, attempts.time_left()
    silence = None if request.live else _SILENCE_LIMIT
    if left is not None:
        silence = left + _GRACE if silence is None else min(silence, left + _GRACE)
        if request.live:
            query = {**query, "timeout": duration(max(left, 0.001))}
    timeout = httpx.Timeout(silence, connect=min(_CONNECT_TIMEOUT, silence or _CONNECT_TIMEOUT))
    headers = httpx.Headers(request.headers, encoding="utf-8")
    return pool.build_request(
        request.method, request.path, params=query, headers=headers, content=request.body, timeout=timeout
    )


def duration(seconds: float) -> str:
    return f"{seconds:.3f}s"


def segment(name: str) -> str:
    """Makes a model's name or a task's id one part of a path, whatever it holds."""
    if name in ("", ".", ".."):
        raise ValueError(f"{name!r} cannot be a model's name or a task's id")
    return quote(name, safe="")


def _parse_url(url: str) -> httpx.URL:
    with contextlib.suppress(httpx.InvalidURL):
        address = httpx.URL(url)
        if address.scheme in ("http", "https") and address.host and not address.query and not address.fragment:
            return address
    raise ValueError("the URL must have the form http://127.0.0.1:8000")


def _is_loopback(host: str) -> bool:
    """A proxy that the environment names could not reach these."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
