"""A response, and the sender through which each request is answered."""

import json
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol

import numpy as np

from .errors import TritonError, TritonModelException
from .tensors import Tensor, copied

FINAL = 1
MAX_PARAMETERS = 64 << 10
# The name of a last tensor that has the response's parameters, and says whether it ends a stream. See runner.go.
NOTE = "\0"


class InferenceResponse:
    __slots__ = ("_error", "_parameters", "_tensors")

    def __init__(
        self,
        output_tensors: Iterable[Tensor] = (),
        error: TritonError | None = None,
        parameters: Mapping[str, Any] | None = None,
    ) -> None:
        self._tensors, self._error = list(output_tensors), error
        self._parameters = _parameters_text(parameters) if parameters else "{}"
        for tensor in self._tensors:
            if not isinstance(tensor, Tensor):
                raise TypeError(f"output_tensors must be a list of Tensor, but has {type(tensor).__name__}")
        if error is not None and not isinstance(error, TritonError):
            raise TypeError(f"error must be a TritonError, not {type(error).__name__}")

    def __repr__(self) -> str:
        return f"InferenceResponse({self._error or self._tensors!r})"

    def output_tensors(self) -> list[Tensor]:
        return list(self._tensors)

    def has_error(self) -> bool:
        return self._error is not None

    def error(self) -> TritonError | None:
        return self._error

    def parameters(self) -> str:
        return self._parameters


def _parameters_text(parameters: Mapping[str, Any]) -> str:
    if not all(isinstance(key, str) and isinstance(value, str | int | float) for key, value in parameters.items()):
        raise TritonModelException("a response's parameters must have text as keys, and text, numbers or booleans")
    text = json.dumps(dict(parameters), separators=(",", ":"), allow_nan=False)
    if len(text) > MAX_PARAMETERS:
        raise TritonModelException(f"a response's parameters take {len(text)} bytes; the limit is {MAX_PARAMETERS}")
    return text


# What is left of a response for its caller. None stands for the final flag alone.
Outcome = list[Tensor] | TritonError | None


class Outlet(Protocol):
    """Takes the responses to some requests, each of which it knows by its place."""

    def deliver(self, place: int, outcome: Outcome, final: bool) -> None: ...

    def is_cancelled(self, place: int) -> bool: ...


class ResponseSender:
    """Any thread may use it."""

    __slots__ = ("_closed", "_decoupled", "_lock", "_outlet", "_place", "_sent", "keep", "wanted")

    def __init__(self, outlet: Outlet, place: int, wanted: frozenset[str], decoupled: bool) -> None:
        self._outlet, self._place, self.wanted, self._decoupled = outlet, place, wanted, decoupled
        self._closed = self._sent = False
        self._lock = threading.Lock()
        # Is shown the outputs of each response, for a sequence's state.
        self.keep: Callable[[list[Tensor]], None] | None = None

    def is_cancelled(self) -> bool:
        return self._outlet.is_cancelled(self._place)

    def send(self, response: InferenceResponse | None = None, flags: int = 0) -> None:
        if flags not in (0, FINAL) or not (isinstance(response, InferenceResponse) or (response is None and flags)):
            raise TritonModelException("send needs an InferenceResponse, TRITONSERVER_RESPONSE_COMPLETE_FINAL, or both")
        # The model may reuse its arrays now, and an answer may have to wait for those to other requests.
        self.settle(response, flags == FINAL, copy=not self._decoupled)

    def settle(self, response: InferenceResponse | None, final: bool, copy: bool = False) -> None:
        with self._lock:
            if self._closed:
                raise TritonModelException("the response sender has been closed, so it can send no more")
            if not self._decoupled and self._sent == (response is not None):
                raise TritonModelException("a model that is not decoupled must give one response to each request")
            self._closed, self._sent = final, True
            outcome: Outcome = None if response is None else response._error
            if response is not None and outcome is None:
                if self.keep is not None:
                    self.keep(response._tensors)
                outcome = []
                for each in response._tensors:
                    if each._name in self.wanted:
                        outcome.append(copied(each) if copy else each)
                if (last := final and self._decoupled) or response._parameters != "{}":
                    note = f'{{"parameters":{response._parameters},"last":{json.dumps(last)}}}'
                    outcome.append(Tensor(NOTE, np.frombuffer(note.encode(), np.uint8)))
            self._outlet.deliver(self._place, outcome, final)


class Collector:
    """The outlet of one request that no caller has sent."""

    def __init__(self) -> None:
        self.responses: list[InferenceResponse] = []
        self.ended, self.cancelled = threading.Event(), False

    def deliver(self, place: int, outcome: Outcome, final: bool) -> None:
        if isinstance(outcome, TritonError):
            self.responses.append(InferenceResponse(error=outcome))
        elif outcome is not None:
            self.responses.append(InferenceResponse(copied(each) for each in outcome if each._name != NOTE))
        if final or isinstance(outcome, TritonError):
            self.ended.set()

    def is_cancelled(self, place: int) -> bool:
        return self.cancelled
