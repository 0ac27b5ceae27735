"""Loads a class as the host does, and calls it."""

import contextlib
import copy
import functools
import inspect
import json
import os
import types
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from jetinfer_host import failures, loading
from jetinfer_host.outputs import OutputError
from jetinfer_host.typed.adapter import adapt
from jetinfer_host.typed.signature import Signature

from .. import errors
from .._client import Model
from .._values import Outputs, dumps
from ._callee import Callee, Runner
from ._folder import ENTRY, Folder
from ._forms import MAX_REPLY, Declared, Form, Typed
from ._imports import Scope
from ._standins import stand_in

_DEFAULT_CONCURRENCY = 64


def load(
    folder: str | os.PathLike[str],
    models: Mapping[str, Any] | None = None,
    *,
    version: int | None = None,
    parameters: Mapping[str, Any] | None = None,
) -> "LoadedModel":
    """Imports the folder's model.py, makes its Model and calls load. Errors on the way are raised as they are.

    `models` has a stand-in for each name that the model gives to context.model: a function or generator, plain or
    async; an object with predict or stream; or another loaded model. `version` is the highest by default, and
    `parameters` overlay those of model.yaml.
    """
    return LoadedModel(Folder(Path(folder), version), models or {}, parameters or {})


class LoadedModel(Callee):
    """A model in this process. Its calls take, give and raise what a client's would.

    The model's own exception is the __cause__ of the InvalidInput or ModelFailed that it leads to.
    """

    # The model's module and its Model, for a test to look at or to patch.
    module: types.ModuleType
    instance: Any

    def __init__(self, folder: Folder, models: Mapping[str, Any], parameters: Mapping[str, Any]) -> None:
        self.name, self.version = folder.name, folder.version
        self._folder, self._scope, self._runner = folder, Scope(folder), Runner()
        self._streaming, self._sequences = bool(folder.config.get("streaming")), bool(folder.config.get("sequence"))
        self._parameters = {**(folder.config.get("parameters") or {}), **parameters}
        self._states: dict[Any, dict[Any, Any]] = {}
        self._closing = contextlib.ExitStack()
        stand_ins = {name: stand_in(name, given) for name, given in models.items()}
        context = _Context(folder.dir, "cpu", self._sent(), None, functools.partial(_find, stand_ins))
        with self._scope.entered():
            self.module = self._scope.import_model()
            self.instance = loading.create_model(self.module, ENTRY)
            self._model, self._form = self._adapt()
            self._special = loading.declared_arguments(self._model, self._streaming, self._sequences)
        self._is_async = loading.is_async(self._model.predict)
        self._call_hook("load", context)
        self._closing.callback(folder.close)
        self._closing.callback(self._call_hook, "unload")

    def __repr__(self) -> str:
        return f"<jetinfer.testing.LoadedModel {self.name} version {self.version}>"

    def options(self, *, parameters: Mapping[str, Any]) -> "LoadedModel":
        """Returns the same instance with a request's parameters, which also name a sequence."""
        other = copy.copy(self)
        other._parameters = {**self._parameters, **parameters}
        return other

    def close(self) -> None:
        """Calls the model's unload, once."""
        self._closing.close()

    def __enter__(self) -> "LoadedModel":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _adapt(self) -> tuple[Any, Form]:
        folder = self._folder
        inputs, outputs = folder.signature("inputs"), folder.signature("outputs")
        typed = folder.config.get("typed")
        if not (not inputs and not outputs if typed is None else typed):
            return self.instance, Declared(self.name, inputs, outputs, outputs)
        config = {
            "inputs": inputs,
            "outputs": outputs,
            "streaming": self._streaming,
            "sequences": self._sequences,
            "concurrency": folder.config.get("concurrency") or _DEFAULT_CONCURRENCY,
            "max_reply": MAX_REPLY,
        }
        return adapt(self.instance, config), Typed(self.name, Signature(type(self.instance), config))

    def _call_hook(self, name: str, *arguments: Any) -> None:
        method = getattr(self._model, name, None)
        if method is not None:
            with self._scope.entered():
                self._runner.run(functools.partial(method, *arguments), inspect.iscoroutinefunction(method))

    def _sent(self) -> dict[str, Any]:
        """Returns the parameters as JSON delivers them."""
        return dict(json.loads(dumps(self._parameters)))

    def _bind(self, method: Callable[..., Any], inputs: dict[str, Any]) -> Callable[[], Any]:
        tensors, parameters = self._form.tensors(inputs), self._sent()
        special = {"parameters": parameters, "progress": lambda share: None}
        if self._sequences:
            special["state"] = self._find_state(parameters)
        return functools.partial(method, tensors, **{name: special[name] for name in self._special})

    def _find_state(self, parameters: dict[str, Any]) -> dict[Any, Any]:
        sequence = parameters.get("sequence_id")
        if not sequence:
            raise errors.InvalidInput(f'model "{self.name}" has sequences, so it needs the parameter sequence_id')
        if parameters.get("sequence_start"):
            self._states[sequence] = {}
        if sequence not in self._states:
            raise errors.SequenceLost(f"sequence {sequence!r} is not open; send sequence_start")
        return self._states.pop(sequence) if parameters.get("sequence_end") else self._states[sequence]

    def _answer(self, inputs: dict[str, Any]) -> Callable[[], Any]:
        if self._streaming:
            raise errors.Unsupported(f'model "{self.name}" has `streaming: true`, so call stream')
        return self._bind(self._model.predict, inputs)

    def _streams(self) -> bool:
        return self._streaming or (isinstance(self._form, Typed) and hasattr(self._model, "stream"))

    def _responses(self, inputs: dict[str, Any]) -> Any:
        return self._bind(self._model.predict if self._streaming else self._model.stream, inputs)()

    def _read(self, result: Any, *, streamed: bool) -> Outputs:
        outputs = self._form.outputs(result, streamed=streamed)
        outputs.version = self.version
        return outputs

    @contextlib.contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            with self._scope.entered():
                yield
        except OutputError as error:
            raise errors.ModelFailed(f'model "{self.name}": {error}') from error
        except errors.Error as error:
            passed_on = type(error) if error.code in failures.PASSED_ON else errors.ModelFailed
            raise passed_on(f'model "{self.name}": {error}') from error
        except ValueError as error:
            raise errors.InvalidInput(f'model "{self.name}": {error}') from error
        except Exception as error:
            raise errors.ModelFailed(f'model "{self.name}": {type(error).__name__}: {error}') from error


class _Context(loading.Context):
    # Stand-ins and other loaded models raise the client's errors, which have a code too.
    ModelError = errors.Error


def _find(
    stand_ins: Mapping[str, Any],
    name: str,
    *,
    version: int | None = None,
    parameters: Mapping[str, Any] | None = None,
    timeout: float | None = None,
) -> Any:
    """Is context.model. A stand-in serves for every version, and has no time limit."""
    found = stand_ins[name] if name in stand_ins else _Unknown(name)
    return found.options(parameters=parameters) if parameters and isinstance(found, LoadedModel | Model) else found


class _Unknown:
    """Names resolve at each call, so load may ask for a model that this test never reaches."""

    def __init__(self, name: str) -> None:
        self._name = name

    def predict(self, /, **inputs: Any) -> Any:
        raise errors.NotFound(f'there is no stand-in for model "{self._name}"; pass models={{"{self._name}": ...}}')

    apredict = stream = astream = predict
