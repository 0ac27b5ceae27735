"""A request: one that execute is given, or one that the model makes of another model."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from .errors import TritonModelException, as_text, unsupported
from .responses import InferenceResponse, ResponseSender
from .tensors import Tensor

if TYPE_CHECKING:
    import asyncio

START, END = 1, 2
RELEASE_ALL, RELEASE_RESCHEDULE = 1, 2
MEMORY_CPU, MEMORY_GPU = 0, 2


class Mesh(Protocol):
    """Runs the requests that a model makes. A failure is a response with an error."""

    def call(self, request: "InferenceRequest") -> InferenceResponse: ...

    def stream(self, request: "InferenceRequest") -> Iterator[InferenceResponse]: ...

    def call_soon(self, request: "InferenceRequest", answer: "asyncio.Future[Any]", decoupled: bool) -> None: ...


class PreferredMemory:
    """Is only a preference, and tensors are always in main memory."""

    def __init__(self, preferred_memory_type: int, preferred_device_id: int = 0) -> None:
        self.type, self.device_id = preferred_memory_type, preferred_device_id


class InferenceTrace:
    """Calls carry their request's trace by themselves."""

    def get_context(self) -> None:
        return None


class InferenceRequest:
    # Is set once, before the model is imported.
    mesh: ClassVar[Mesh | None] = None

    # The defaults of a request that execute is given.
    model_name, model_version, _flags = "", -1, 0
    _correlation_id: int | str = 0
    _sender: ResponseSender | None = None

    def __init__(
        self,
        request_id: str = "",
        correlation_id: int | str = 0,
        inputs: Iterable[Tensor] | None = None,
        requested_output_names: Iterable[str] | None = None,
        model_name: str | None = None,
        model_version: int = -1,
        flags: int = 0,
        timeout: int = 0,
        preferred_memory: PreferredMemory | None = None,
        trace: InferenceTrace | None = None,
        parameters: Mapping[str, Any] | None = None,
    ) -> None:
        if inputs is None or requested_output_names is None or model_name is None:
            raise TypeError("InferenceRequest needs model_name, inputs and requested_output_names")
        self._inputs, self._outputs = (
            list(inputs),
            frozenset(as_text(name, "an output's name") for name in requested_output_names),
        )
        if not all(isinstance(tensor, Tensor) for tensor in self._inputs):
            raise TypeError("inputs must be a list of Tensor")
        self._id, self.model_name = as_text(request_id, "request_id"), as_text(model_name, "model_name")
        self._correlation_id, self._flags, self._timeout = correlation_id, flags, timeout
        self.model_version, self._parameters = model_version, dict(parameters or {})

    def __repr__(self) -> str:
        return f"InferenceRequest({self._inputs!r})"

    def inputs(self) -> list[Tensor]:
        return list(self._inputs)

    def requested_output_names(self) -> set[str]:
        return set(self._outputs)

    def request_id(self) -> str:
        return self._id

    def correlation_id(self) -> int | str:
        return self._correlation_id

    def flags(self) -> int:
        return self._flags

    def set_flags(self, flags: int) -> None:
        self._flags = flags

    def timeout(self) -> int:
        return self._timeout

    def parameters(self) -> str:
        return json.dumps(self._parameters, separators=(",", ":"), ensure_ascii=False)

    def trace(self) -> InferenceTrace:
        return InferenceTrace()

    def get_response_sender(self) -> ResponseSender:
        if self._sender is None:
            raise TritonModelException("only a request that execute was given has a response sender")
        return self._sender

    def is_cancelled(self) -> bool:
        return self.get_response_sender().is_cancelled()

    def set_release_flags(self, flags: int) -> None:
        if flags == RELEASE_RESCHEDULE:
            raise unsupported("rescheduling a request", "send all of its responses from a loop in a decoupled model")

    def exec(self, decoupled: bool = False) -> Any:
        """Returns the response, or with decoupled an iterator of them."""
        return _mesh().stream(self) if decoupled else _mesh().call(self)

    def async_exec(self, decoupled: bool = False) -> "asyncio.Future[Any]":
        """Is exec for a coroutine. The call begins now, and not when it is awaited."""
        import asyncio

        answer = asyncio.get_running_loop().create_future()
        _mesh().call_soon(self, answer, decoupled)
        return answer


def _mesh() -> Mesh:
    if InferenceRequest.mesh is None:
        raise TritonModelException("only a model that a replica has loaded can call others")
    return InferenceRequest.mesh


def incoming(
    inputs: list[Tensor], sender: ResponseSender, request_id: str, parameters: dict[str, Any], timeout: int = 0
) -> InferenceRequest:
    """Makes a request for execute. It takes the parameters of a sequence out of those given."""
    request = object.__new__(InferenceRequest)
    request._inputs, request._outputs, request._sender = inputs, sender.wanted, sender
    request._id, request._parameters, request._timeout = request_id, parameters, timeout
    if parameters:
        request._correlation_id = parameters.pop("sequence_id", 0)
        request._flags = START * bool(parameters.pop("sequence_start", 0)) | END * bool(
            parameters.pop("sequence_end", 0)
        )
    return request


def sent_parameters(request: InferenceRequest) -> dict[str, Any]:
    """Is the reverse of incoming."""
    if not request._correlation_id:
        return dict(request._parameters)
    start, end = bool(request._flags & START), bool(request._flags & END)
    return {**request._parameters, "sequence_id": request._correlation_id, "sequence_start": start, "sequence_end": end}
