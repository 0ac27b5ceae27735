"""Triton's business logic scripting: a model's requests go through the mesh, as those of context.model do."""

import contextlib
import json
import queue
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .. import wire
from ..loading import ModelError
from . import tensors
from .errors import from_code
from .requests import InferenceRequest, sent_parameters
from .responses import InferenceResponse

if TYPE_CHECKING:
    import asyncio

    from ..callees import Frame, Link


class Calls:
    """The requests.Mesh of a replica."""

    def __init__(self, channel: wire.Channel, origin: Callable[[], int]) -> None:
        """origin gives the number of the parent's call that the running code works for."""
        self._channel, self._origin = channel, origin
        self._link: Link | None = None
        self._linking = threading.Lock()

    def link(self) -> "Link":
        """Most models call no other, and need none of its threads."""
        from ..callees import Link

        with self._linking:
            self._link = self._link or Link(self._channel, self._origin, lambda: False)
            return self._link

    def call(self, request: InferenceRequest) -> InferenceResponse:
        return next(Responses(self.link(), wire.PREDICT, request))

    def stream(self, request: InferenceRequest) -> "Responses":
        return Responses(self.link(), wire.STREAM, request)

    def call_soon(self, request: InferenceRequest, answer: "asyncio.Future[Any]", decoupled: bool) -> None:
        """An iterator is given once it has a response, since reading it blocks the loop."""
        # The link keeps notify, which must not keep the iterator from being dropped.
        pending: list[tuple[asyncio.Future[Any], Responses]] = []
        loop, notified = answer.get_loop(), threading.Lock()

        def arrive() -> None:
            answer, responses = pending.pop()
            if not answer.done():
                answer.set_result(responses if decoupled else next(responses))

        def notify() -> None:
            if notified.acquire(blocking=False):
                loop.call_soon_threadsafe(arrive)

        responses = Responses(self.link(), wire.STREAM if decoupled else wire.PREDICT, request, notify)
        pending.append((answer, responses))
        answer.add_done_callback(lambda done: responses.cancel() if done.cancelled() else None)


class Responses:
    """A call that has begun, as an iterator. As in Triton, it can be read again, and dropping it stops nothing."""

    def __init__(
        self, link: "Link", kind: int, request: InferenceRequest, notify: Callable[[], Any] = lambda: None
    ) -> None:
        self._link, self._name, self._open = link, request.model_name, contextlib.ExitStack()
        self._taken: list[InferenceResponse] = []
        self._at, self._ended = 0, False
        # None marks the end.
        frames: queue.SimpleQueue[Frame | ModelError | None] = queue.SimpleQueue()
        self._frames = frames

        def deliver(frame: "Frame | ModelError") -> None:
            frames.put(frame)
            notify()

        try:
            self._open.enter_context(link.call(kind, _about(request), request.inputs(), deliver, _write))
        except ModelError as error:
            deliver(error)
        except BaseException:
            self._ended = True
            raise

    def __iter__(self) -> "Responses":
        if self._ended and self._at == len(self._taken):
            self._at = 0
        return self

    def __next__(self) -> InferenceResponse:
        if self._at == len(self._taken):
            response = None if self._ended else self._take()
            if response is None:
                raise StopIteration
            self._taken.append(response)
        self._at += 1
        return self._taken[self._at - 1]

    def _take(self) -> InferenceResponse | None:
        frame = self._frames.get()
        try:
            if isinstance(frame, ModelError):
                raise frame
            response: InferenceResponse | None = frame and self._link.take(self._name, frame, _read)
        except ModelError as error:
            self.cancel()
            return InferenceResponse(error=from_code(error.code, str(error)))
        if frame is None or frame[0] != wire.RESPONSE:
            self.cancel()
        return response

    def cancel(self) -> None:
        self._ended = True
        self._open.close()
        self._frames.put(None)

    def _drain(self) -> None:
        while self._take() is not None:
            pass

    def __del__(self) -> None:
        if not self._ended:
            with contextlib.suppress(RuntimeError):  # The process is ending.
                threading.Thread(target=self._drain, name="unread-responses", daemon=True).start()


def _about(request: InferenceRequest) -> dict[str, Any]:
    return {
        "model": request.model_name,
        "version": max(int(request.model_version), 0),
        "timeout": min(int(request.timeout()) * 1000, 1 << 62),
        "parameters": sent_parameters(request),
        "tensors": True,
        "id": request.request_id(),
        "outputs": sorted(request.requested_output_names()),
    }


def _write(kind: int, call: int, about: dict[str, Any], inputs: list[tensors.Tensor]) -> bytes:
    text = json.dumps(about).encode()
    return tensors.whole(tensors.write(kind, call, inputs, wire.UINT32.pack(len(text)) + text + wire.UINT32.pack(0)))


def _read(frame: bytearray) -> InferenceResponse:
    start = wire.HEADER.size + 4
    end = start + wire.UINT32.unpack_from(frame, wire.HEADER.size)[0]
    # Most responses have none, and need no parsing.
    parameters = json.loads(frame[start:end]).get("parameters") if frame.find(b'"parameters"', start, end) > 0 else None
    outputs = tensors.read(frame, end + 4 + wire.UINT32.unpack_from(frame, end)[0])
    return InferenceResponse(outputs, parameters=parameters)
