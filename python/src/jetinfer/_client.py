"""The client, and the models that it calls."""

import contextlib
import dataclasses
import math
import ssl
import uuid
from collections.abc import AsyncGenerator, Generator, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, get_args

from ._http import Gateway, duration, segment
from ._retries import PASSING, Request
from ._tasks import Priority, Task, read_status
from ._values import Outputs, decode, dumps, encode
from .errors import Error, QueueFull, RateLimited

_JSON = {"Content-Type": "application/json"}


class Client:
    """Calls one gateway. Threads, event loops and forked processes may share it.

    A request that fails in a way that may pass is sent again, up to `retries` times. `headers` go with every request.
    `verify` is an ssl.SSLContext for a private authority or a client certificate.
    """

    def __init__(
        self,
        url: str,
        api_key: str | None = None,
        *,
        retries: int = 5,
        headers: Mapping[str, str] | None = None,
        verify: ssl.SSLContext | bool = True,
    ) -> None:
        headers = dict(headers or {})
        if api_key:
            headers["Authorization"] = f"Bearer {api_key.strip()}"
        _check_headers(headers)
        self._gateway = Gateway(url, headers, retries, verify)

    def __repr__(self) -> str:
        return f"<jetinfer.Client {self._gateway.url}>"

    def model(
        self,
        name: str,
        *,
        version: int | None = None,
        parameters: Mapping[str, Any] | None = None,
        timeout: float | None = None,
        priority: Priority | None = None,
    ) -> "Model":
        """Names a model, and sends nothing. Model.options describes the other arguments."""
        model = Model(self._gateway, name)
        return model.options(version=version, parameters=parameters, timeout=timeout, priority=priority)

    def task(self, id: str) -> Task:
        """Names a task that was submitted earlier, and sends nothing."""
        return Task(self._gateway, id)

    def close(self) -> None:
        """Closes the connections of plain calls. Those of an event loop close with it, or by aclose."""
        self._gateway.close()

    async def aclose(self) -> None:
        await self._gateway.aclose()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> "Client":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


@dataclass(frozen=True, eq=False)
class Model:
    """A model of the mesh. Every keyword of a call is an input, and all else is set by options."""

    _gateway: Gateway = field(repr=False)
    name: str
    version: int | None = None
    parameters: Mapping[str, Any] = field(default_factory=dict)
    timeout: float | None = None
    key: str | None = None
    delay: float | None = None
    webhook: str | None = None
    priority: Priority | None = None

    def options(
        self,
        *,
        version: int | None = None,
        parameters: Mapping[str, Any] | None = None,
        timeout: float | None = None,
        key: str | None = None,
        delay: float | None = None,
        webhook: str | None = None,
        priority: Priority | None = None,
    ) -> "Model":
        """Returns a copy with these options changed, and `parameters` laid over the present ones.

        `timeout` is the seconds that a call may take, with its retries. For submit, `key` is the idempotency key,
        `delay` the seconds before the task may start, and `webhook` a URL that is told of its end.
        A `priority` above that of the client's key is lowered to the key's.
        """
        if priority is not None and priority not in get_args(Priority):
            raise ValueError(f"priority is {priority!r}; give 'high', 'normal' or 'low'")
        if timeout is not None and not 0 < timeout < math.inf:
            raise ValueError(f"timeout is {timeout}; give a number of seconds above 0")
        if key is not None and not (key and key == key.strip() and key.isprintable()):
            raise ValueError(f"key is {key!r}; give printable text with no space at either end")
        given: dict[str, Any] = {"version": version, "timeout": timeout, "key": key, "delay": delay, "webhook": webhook}
        given["priority"] = priority
        changes = {name: value for name, value in given.items() if value is not None}
        return dataclasses.replace(self, parameters={**self.parameters, **(parameters or {})}, **changes)

    def predict(self, /, **inputs: Any) -> Outputs:
        """Calls the model, and returns the dict of its outputs."""
        return decode(self._gateway.send(self._call(inputs, stream=False)).content)

    async def apredict(self, /, **inputs: Any) -> Outputs:
        return decode((await self._gateway.asend(self._call(inputs, stream=False))).content)

    def stream(self, /, **inputs: Any) -> Generator[Outputs, None, None]:
        """Yields the outputs of each response. It raises if the stream is cut, and closing it stops the model."""
        return self._gateway.stream(self._call(inputs, stream=True))

    def astream(self, /, **inputs: Any) -> AsyncGenerator[Outputs, None]:
        return self._gateway.astream(self._call(inputs, stream=True))

    def submit(self, /, **inputs: Any) -> Task:
        """Stores the request as a task. All attempts have one idempotency key, so they make one task."""
        with self._submission(inputs) as request:
            return Task(self._gateway, read_status(self._gateway.send(request)).id)

    async def asubmit(self, /, **inputs: Any) -> Task:
        with self._submission(inputs) as request:
            return Task(self._gateway, read_status(await self._gateway.asend(request)).id)

    def _call(self, inputs: Mapping[str, Any], *, stream: bool) -> Request:
        if (self.key, self.delay, self.webhook) != (None, None, None):
            raise ValueError("the options key, delay and webhook are for submit, and a live call would ignore them")
        return Request(
            "POST",
            f"/api/models/{segment(self.name)}/predict",
            {**self._query(), "exact": "true"},
            {**_JSON, "Accept": "text/event-stream"} if stream else _JSON,
            encode(inputs),
            self.timeout,
            live=True,
            repeat_after=self._repeat_after(stream=stream),
        )

    def _repeat_after(self, *, stream: bool) -> tuple[type[Error], ...]:
        """The mesh runs a plain call at least once, so another run is nothing new. It promises more of the others.

        After Unavailable they may have run. QueueFull can also mean that an answer found no room, which is rare
        enough for a stream that has delivered nothing, but would make a sequence count a request twice.
        """
        if "sequence_id" in self.parameters:
            return (RateLimited,)
        return (RateLimited, QueueFull) if stream else PASSING

    @contextlib.contextmanager
    def _submission(self, inputs: Mapping[str, Any]) -> Iterator[Request]:
        key, query = self.key or uuid.uuid4().hex, self._query()
        if self.delay is not None:
            query["delay"] = duration(self.delay)
        if self.webhook is not None:
            query["webhook"] = self.webhook
        path, headers = f"/api/models/{segment(self.name)}/tasks", {**_JSON, "Idempotency-Key": key}
        try:
            yield Request("POST", path, query, headers, encode(inputs), self.timeout)
        except Error as error:
            error.key = key
            raise

    def _query(self) -> dict[str, str]:
        query = {} if self.version is None else {"version": str(self.version)}
        if self.priority is not None:
            query["priority"] = self.priority
        for name, value in self.parameters.items():
            # The gateway would take NaN for a text.
            query[f"param.{name}"] = dumps(value, allow_nan=False)
        return query


def _check_headers(headers: Mapping[str, str]) -> None:
    """httpx would quote the value, which may be a secret."""
    for name, value in headers.items():
        if not (value.isascii() and value.isprintable()):
            raise ValueError(f"the header {name} must be printable ASCII")
