"""Imports the user's file and checks the class in it."""

import importlib
import importlib.machinery
import inspect
import linecache
import os
import sys
import types
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from . import importing

BUILTIN_MODULE = "jetinfer_model"
# The standard library imports these late, when a model's file of the same name would be found first.
LATE_IMPORTS = ("ast", "tokenize", "unicodedata")


class ContractError(Exception):
    """The model's file or class does not have the form that jetinfer calls."""


class ModelError(Exception):
    """A call of another model has failed. Its code is one of the API's, and is stable. Its message is not."""

    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(message)
        self.code = code


@dataclass(frozen=True)
class Context:
    """What a model's load gets."""

    dir: Path
    device: str
    parameters: dict[str, Any]
    # The bytes of GPU memory that this process may use, if there is a limit.
    gpu_memory: int | None
    # Gives another model of the mesh by its name.
    model: Callable[..., Any] = field(repr=False)

    ModelError: ClassVar[type[Exception]] = ModelError


def import_entry(
    folder: Path, entry: str, model: str = "", workspace: dict[str, Any] | None = None
) -> types.ModuleType:
    """Imports a model's file, once in a process. Code and pickles may use the model's name for its folder's package."""
    for late in LATE_IMPORTS:
        importlib.import_module(late)
    _keep_bytecode_out(folder)
    path = folder / entry
    if not path.is_file():
        raise ContractError(f"the model's folder has no file {entry}")
    if workspace:
        # Only here, since it imports pdb.
        from .workspace import enter

        enter(folder, **workspace)
    return importing.import_model(path, model)


def import_source(source: str) -> types.ModuleType:
    """Imports a model that is built into jetinfer."""
    filename = "built-in model"
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    module = sys.modules[BUILTIN_MODULE] = types.ModuleType(BUILTIN_MODULE)
    exec(compile(source, filename, "exec"), module.__dict__)
    return module


def _keep_bytecode_out(folder: Path) -> None:
    """Python's own switch would also stop caching for packages, which slows every start."""
    loader = importlib.machinery.SourceFileLoader
    write = loader.set_data

    def write_elsewhere(self: Any, path: str, *args: Any, **kwargs: Any) -> None:
        if not Path(os.path.abspath(path)).is_relative_to(folder):
            write(self, path, *args, **kwargs)

    loader.set_data = write_elsewhere  # type: ignore[method-assign]
    # For the Pythons that the model starts.
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"


def create_model(module: types.ModuleType, entry: str) -> Any:
    if not callable(getattr(module, "Model", None)):
        if hasattr(module, "TritonPythonModel"):
            raise ContractError(f"{entry} is for Triton, so model.yaml needs `extends: config.pbtxt` and no `runtime`")
        raise ContractError(f"{entry} must define a class named Model")
    return module.Model()


def _is_generator(function: Any) -> bool:
    return inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)


def is_async(method: Any) -> bool:
    """A plain decorator around `async def` counts as plain, since it may be what runs the coroutine."""
    if inspect.iscoroutinefunction(method) or inspect.isasyncgenfunction(method):
        return True
    return inspect.isasyncgenfunction(inspect.unwrap(method)) and not inspect.isgeneratorfunction(method)


def declared_arguments(model: Any, streaming: bool, sequences: bool) -> set[str]:
    """Returns which of parameters, progress and state the model's predict takes."""
    predict = getattr(model, "predict", None)
    if not callable(predict):
        raise ContractError("class Model must have a method predict(self, inputs)")
    for name in ("load", "unload"):
        if inspect.isasyncgenfunction(getattr(model, name, None)):
            raise ContractError(f"{name} must not yield; open in load, and close in unload")
    yields = any(_is_generator(each) for each in (predict, inspect.unwrap(predict)))
    if yields and not streaming:
        raise ContractError("predict is a generator; set `streaming: true` in model.yaml, or return one dict")
    if streaming and not yields:
        raise ContractError("model.yaml has `streaming: true`, so predict must be a generator; yield each response")
    signature = inspect.signature(predict)
    declared = set(list(signature.parameters)[1:]) & {"parameters", "progress", "state"}
    if "state" in declared and not sequences:
        raise ContractError("predict takes state, which only sequences have; add `sequence: {idle: 60s}` to model.yaml")
    try:
        signature.bind({}, **dict.fromkeys(declared))
    except TypeError as error:
        raise ContractError(
            f"predict{signature} must take inputs, and may take parameters, progress and state by name: {error}"
        ) from None
    return declared
