"""Runs a model of Triton's Python backend in this process, with the code that a replica would use."""

import copy
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jetinfer_host.triton import model, requests
from jetinfer_host.triton.errors import CODES, TritonError, from_code
from jetinfer_host.triton.requests import InferenceRequest
from jetinfer_host.triton.responses import Collector, InferenceResponse, ResponseSender
from jetinfer_host.triton.sequences import Sequences
from jetinfer_host.triton.tensors import BY_NAME, DTYPES, Tensor

from .. import errors
from ._imports import Scope

if TYPE_CHECKING:
    import asyncio

Arrays = dict[str, Any]
StandIn = Callable[..., Arrays | Iterable[Arrays]]
# How many seconds a thread of the model's has to end a request.
PATIENCE = 600


def load_triton(folder: str | os.PathLike[str], models: Mapping[str, StandIn] | None = None) -> "TritonModel":
    """Imports the highest version that the folder's config serves, and calls auto_complete_config and initialize.

    `models` has a stand-in for each model that it calls: a function from arrays by name to a dict of them, a generator
    of such dicts, or the predict or stream of another loaded model. The program `jetinfer` reads config.pbtxt.
    """
    return TritonModel(Path(folder).resolve(strict=True), models or {})


class TritonModel:
    """A TritonPythonModel. Its own exceptions are raised as they are, and its TritonErrors as a client's errors."""

    def __init__(self, folder: Path, models: Mapping[str, StandIn]) -> None:
        found = _read_config(folder)
        entry = folder / found["entry"]
        self._mesh, self._version_folder = _StandIns(models), entry.parent
        self._parameters: dict[str, Any] = {}
        view: Any = types.SimpleNamespace(top=folder, dir=entry.parent, name="")
        self._scope = Scope(view)
        if model.PUBLIC not in sys.path:
            sys.path.append(model.PUBLIC)
        with self._scope.entered():
            self._enter()
            sys.path.append(str(folder))
            model_class = model.class_of(self._scope.import_model(entry.name), entry.name)
            self._model = model.Model(model_class, _complete(model_class, found["config"]), folder, found["version"])
        self._sequences = Sequences(self._model) if "sequence_batching" in self._model.config else None
        # The model's own object, for a test to look at or to patch.
        self.instance = self._model.instance

    def predict(self, /, **inputs: Any) -> Arrays:
        """Gives execute one request, and returns the arrays of its response."""
        if self._model.decoupled:
            raise errors.Unsupported("the model is decoupled, so call stream")
        return self.stream(**inputs)[0]

    def stream(self, /, **inputs: Any) -> list[Arrays]:
        """Returns all responses of a decoupled model."""
        collector, raised = Collector(), list[BaseException]()
        sender = ResponseSender(collector, 0, self._model.outputs, self._model.decoupled)
        request = requests.incoming(self._tensors(inputs), sender, "", dict(self._parameters))

        def fail(error: BaseException) -> None:
            raised.append(error)
            collector.ended.set()

        with self._scope.entered():
            self._enter()
            self._model.execute(self._arrange(request), fail)
            if not collector.ended.wait(PATIENCE):
                raise errors.ModelHung("the model has not ended the request")
        if raised:
            raise raised[0]
        return [_arrays(response) for response in collector.responses]

    def options(self, *, parameters: Mapping[str, Any]) -> "TritonModel":
        """Returns the same instance with a request's parameters, which also name a sequence."""
        other = copy.copy(self)
        other._parameters = {**self._parameters, **parameters}
        return other

    def close(self) -> None:
        """Calls finalize."""
        with self._scope.entered():
            self._model.unload()

    def __enter__(self) -> "TritonModel":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _enter(self) -> None:
        """Sets what a replica's process has only one of."""
        InferenceRequest.mesh, model.Model.version_folder = self._mesh, self._version_folder

    def _tensors(self, inputs: Arrays) -> list[Tensor]:
        declared = {each["name"]: DTYPES[BY_NAME[each["data_type"]]] for each in self._model.config["input"]}
        if unknown := inputs.keys() - declared.keys():
            raise errors.InvalidInput(f"the model has no input {min(unknown)!r}; it has {sorted(declared)}")
        return [_tensor(name, np.array(value, declared[name])) for name, value in inputs.items()]

    def _arrange(self, request: InferenceRequest) -> list[InferenceRequest]:
        if self._sequences is None:
            return [request]
        sequence = request.correlation_id()
        arranged = self._sequences.arrange(request, sequence, bool(request.flags() & requests.START))
        if arranged is None:
            raise errors.SequenceLost(f"sequence {sequence!r} is not open; send sequence_id and sequence_start")
        if request.flags() & requests.END:
            self._sequences.forget(sequence)
        return arranged


class _StandIns:
    """The requests.Mesh of a test."""

    def __init__(self, models: Mapping[str, StandIn]) -> None:
        self._models = models

    def stream(self, request: InferenceRequest) -> Iterator[InferenceResponse]:
        name, before = request.model_name, (InferenceRequest.mesh, model.Model.version_folder)
        if name not in self._models:
            raise errors.NotFound(f'there is no stand-in for model "{name}"; pass models={{"{name}": ...}}')
        responses = []
        try:
            given = self._models[name](**{each.name(): each.as_numpy() for each in request.inputs()})
            for outputs in [given] if isinstance(given, dict) else given:
                responses.append(InferenceResponse(_tensor(key, np.array(value)) for key, value in outputs.items()))
        except errors.Error as error:
            responses.append(InferenceResponse(error=from_code(error.code, str(error))))
        finally:
            InferenceRequest.mesh, model.Model.version_folder = before
        return iter(responses)

    def call(self, request: InferenceRequest) -> InferenceResponse:
        return next(self.stream(request))

    def call_soon(self, request: InferenceRequest, answer: "asyncio.Future[Any]", decoupled: bool) -> None:
        answer.set_result(self.stream(request) if decoupled else self.call(request))


def _read_config(folder: Path) -> dict[str, Any]:
    search = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    program = shutil.which("jetinfer", path=search)
    if program is None:
        raise errors.Unsupported("reading config.pbtxt needs the program jetinfer on PATH")
    check = subprocess.run([program, "check", "--triton-config", str(folder)], capture_output=True, text=True)
    if check.returncode != 0 or not check.stdout:
        raise errors.Unsupported(check.stderr.strip() or f"{folder} has no model of Triton's Python backend")
    return dict(json.loads(check.stdout.splitlines()[-1]))


def _complete(model_class: Any, config: dict[str, Any]) -> dict[str, Any]:
    """Adds the defaults that the host reads to what auto_complete_config has added."""
    config = model.complete_config(model_class, config)
    config["input"] = [{"optional": False, "allow_ragged_batch": False, **each} for each in config["input"]]
    return config


def _tensor(name: str, array: Any) -> Tensor:
    """Text arrives as bytes, as it does from a caller."""
    if array.dtype.kind in "OUS":
        elements = [each if isinstance(each, bytes) else str(each).encode() for each in array.reshape(-1).tolist()]
        array = np.array(elements, object).reshape(array.shape)
    return Tensor(name, array)


def _arrays(response: InferenceResponse) -> Arrays:
    error: TritonError | None = response.error()
    if error is not None:
        raise errors.from_code(CODES[error.code()], error.message())
    return {each.name(): _tensor(each.name(), each.as_numpy()).as_numpy() for each in response.output_tensors()}
