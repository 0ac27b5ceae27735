"""Does what Triton's sequence batcher does for a request: it adds control inputs and state, and finds its slot."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..wire import BYTES
from . import tensors
from .model import Model
from .requests import END, START, InferenceRequest, incoming
from .responses import Collector, ResponseSender
from .tensors import Tensor

FALSE_TRUE = {"int32_false_true": np.int32, "fp32_false_true": np.float32, "bool_false_true": np.bool_}


@dataclass
class Sequence:
    slot: int
    # By the name of the input.
    state: dict[str, Tensor]


class Sequences:
    """Those that one instance holds, by their handles."""

    def __init__(self, model: Model) -> None:
        batching = model.config["sequence_batching"]
        self._model, self._states = model, batching["state"]
        self._rows = (1,) if model.config["max_batch_size"] else ()
        self._controls = [(each["name"], control) for each in batching["control_input"] for control in each["control"]]
        self._has_slots = "oldest" not in batching
        self._initial = {state["input_name"]: self._initial_state(state) for state in self._states}
        self._open: dict[object, Sequence] = {}

    def forget(self, handle: object) -> None:
        self._open.pop(handle, None)

    def arrange(self, request: InferenceRequest, handle: object, new: bool) -> list[InferenceRequest] | None:
        """Returns the list for execute, or None if the sequence has been lost. Its ValueError is the caller's mistake.

        With the direct strategy a model may know a sequence by its place in that list, so the slots before it
        get requests that are not ready, whose responses are dropped.
        """
        if new:
            self.forget(handle)
            taken = {sequence.slot for sequence in self._open.values()} if self._has_slots else set()
            self._open[handle] = Sequence(
                next(slot for slot in itertools.count() if slot not in taken), dict(self._initial)
            )
        sequence = self._open.get(handle)
        if sequence is None:
            return None
        request._inputs += [tensors.copied(state) for state in sequence.state.values()]
        idle = [self._idle(request) for _ in range(sequence.slot)]
        request._inputs += [self._control(name, control, request, True) for name, control in self._controls]
        if self._states:
            request._outputs |= {state["output_name"] for state in self._states}
            request.get_response_sender().keep = lambda outputs: self._keep(sequence, outputs)
        return [*idle, request]

    def _idle(self, like: InferenceRequest) -> InferenceRequest:
        inputs = [tensors.zeros(each.name(), each.triton_dtype(), each.shape()) for each in like.inputs()]
        request = incoming(inputs, ResponseSender(Collector(), 0, frozenset(), self._model.decoupled), "", {})
        request._inputs += [self._control(name, control, request, False) for name, control in self._controls]
        return request

    def _control(self, name: str, control: dict[str, Any], request: InferenceRequest, ready: bool) -> Tensor:
        shape, kind = (*self._rows, 1), control["kind"].removeprefix("CONTROL_SEQUENCE_")
        if kind != "CORRID":
            on = {"START": request.flags() & START, "END": request.flags() & END, "READY": ready}[kind]
            values, dtype = next(
                ((control[key], FALSE_TRUE[key]) for key in FALSE_TRUE if control[key]), ([0, 1], np.int32)
            )
            return Tensor(name, np.full(shape, values[bool(on)], dtype))
        given, datatype = request.correlation_id(), tensors.BY_NAME[control["data_type"]]
        if datatype == BYTES:
            return Tensor(name, np.full(shape, str(given or "").encode(), object))
        limits = np.iinfo(tensors.DTYPES[datatype])
        if not isinstance(given, int) or not 0 <= given <= limits.max:
            raise ValueError(f"the parameter sequence_id must be a number from 1 to {limits.max} for this model")
        return Tensor(name, np.full(shape, given, tensors.DTYPES[datatype]))

    def _initial_state(self, state: dict[str, Any]) -> Tensor:
        initial = (state["initial_state"] or [state])[0]
        name, datatype = state["input_name"], tensors.BY_NAME[state["data_type"]]
        shape = (*self._rows, *(abs(dim) for dim in initial["dims"]))
        if file := initial.get("data_file"):
            return tensors.from_bytes(name, datatype, shape, (self._model.folder / "initial_state" / file).read_bytes())
        return tensors.zeros(name, datatype, shape)

    def _keep(self, sequence: Sequence, outputs: list[Tensor]) -> None:
        for state in self._states:
            for output in outputs:
                if output.name() == state["output_name"]:
                    sequence.state[state["input_name"]] = tensors.copied(output, state["input_name"])
