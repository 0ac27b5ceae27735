"""Imports a TritonPythonModel, and calls its auto_complete_config, initialize, execute and finalize."""

import contextlib
import inspect
import json
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from .. import loading
from .config import ModelConfig
from .errors import TritonModelException
from .requests import InferenceRequest
from .responses import InferenceResponse

if TYPE_CHECKING:
    import asyncio

PUBLIC = str(Path(__file__).parent / "public")
# These come with Triton's image, and work only inside its server.
INTERNALS = ("tritonserver", "tritonfrontend")


def is_decoupled(config: Mapping[str, Any]) -> bool:
    return bool(config.get("model_transaction_policy", {}).get("decoupled"))


@contextlib.contextmanager
def explaining_imports() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        explain_import(error)
        raise


def explain_import(error: ModuleNotFoundError) -> None:
    if error.name in INTERNALS:
        error.msg += "; it is part of Triton's server, which jetinfer does not have"
    elif "requirements.txt" not in error.msg:
        error.msg += "; list its package in a requirements.txt beside model.py, or at the top of the repository"


def import_class(folder: Path, entry: str, workspace: dict[str, Any] | None = None) -> Any:
    """As in Triton, the version's folder and the model's come after the libraries."""
    Model.version_folder = (folder / entry).parent
    sys.path += [PUBLIC, str(Model.version_folder), str(folder)]
    with explaining_imports():
        return class_of(loading.import_entry(folder, entry, "", workspace), entry)


def class_of(module: object, entry: str) -> Any:
    found = getattr(module, "TritonPythonModel", None)
    if not callable(getattr(found, "execute", None)):
        raise loading.ContractError(f"{entry} must define a class named TritonPythonModel, with a method execute")
    return found


def complete_config(model_class: Any, config: dict[str, Any]) -> dict[str, Any]:
    if not hasattr(model_class, "auto_complete_config"):
        return config
    with explaining_imports():
        completed = model_class.auto_complete_config(ModelConfig(json.dumps(config)))
    if not isinstance(completed, ModelConfig):
        raise loading.ContractError("auto_complete_config must return the config that it was given")
    return completed.as_dict()


class Model:
    """An instance that has been initialized."""

    version_folder: ClassVar[Path] = Path()

    def __init__(
        self,
        model_class: Any,
        config: dict[str, Any],
        folder: Path,
        version: int,
        number: int = 0,
        on_gpu: bool = False,
    ) -> None:
        """number counts the instances of one replica."""
        self.config, self.folder, self.decoupled = config, folder, is_decoupled(config)
        self.outputs = frozenset(output["name"] for output in config["output"])
        # Runs the coroutines of an async execute, in the background as Triton does.
        self.loop: asyncio.AbstractEventLoop | None = None
        groups = config["instance_group"]
        for group in groups:
            if group["kind"] in ("KIND_AUTO", "KIND_GPU"):
                group["kind"], group["gpus"] = ("KIND_GPU", [0]) if on_gpu else ("KIND_CPU", [])
        group = next((each for each in groups if (each["kind"] != "KIND_CPU") == on_gpu), groups[0])
        arguments = {
            "model_config": json.dumps(config, separators=(",", ":"), ensure_ascii=False),
            "model_instance_kind": group["kind"].removeprefix("KIND_"),
            "model_instance_name": f"{group['name']}_{number}",
            "model_instance_device_id": "0",
            "model_repository": str(folder),
            "model_version": str(version),
            "model_name": config["name"],
        }
        with explaining_imports():
            self.instance = model_class()
            if hasattr(self.instance, "initialize"):
                self.instance.initialize(arguments)

    def execute(self, requests: list[InferenceRequest], fail: Callable[[BaseException], None]) -> None:
        """Returns when the model is ready for more. The requests may get responses until their senders are closed.

        fail is told of an exception, which ends them all. For a decoupled coroutine, that happens later.
        """
        try:
            returned = self.instance.execute(list(requests))
            if type(returned) is not list and inspect.iscoroutine(returned):
                self._run(returned, requests, fail)
            else:
                self._take(returned, requests)
        except SystemExit:
            raise
        except BaseException as error:
            _report(error, fail)

    def _run(self, coroutine: Any, requests: list[InferenceRequest], fail: Callable[[BaseException], None]) -> None:
        import asyncio

        from ..eventloop import Loop

        async def finish() -> None:
            try:
                self._take(await coroutine, requests)
            except SystemExit:
                raise
            except BaseException as error:
                _report(error, fail)

        if self.loop is None:
            self.loop = Loop(1, background=True).loop
            self._running: set[object] = set()
        finished = asyncio.run_coroutine_threadsafe(finish(), self.loop)
        if self.decoupled:
            # The loop holds its tasks only weakly.
            self._running.add(finished)
            finished.add_done_callback(self._running.discard)
        else:
            finished.result()

    def _take(self, returned: object, requests: list[InferenceRequest]) -> None:
        if returned is None:
            return
        if self.decoupled:
            raise TritonModelException(
                "the model is decoupled, so execute must return None, and use the response senders"
            )
        if not isinstance(returned, list) or len(returned) != len(requests):
            found = f"a list of {len(returned)}" if isinstance(returned, list) else type(returned).__name__
            raise TritonModelException(f"execute must return a list of {len(requests)} responses, not {found}")
        for response in returned:
            if response is not None and not isinstance(response, InferenceResponse):
                raise TritonModelException(
                    f"execute returned {type(response).__name__} in place of an InferenceResponse"
                )
        for place, response in enumerate(returned):
            if response is not None:
                requests[place].get_response_sender().settle(response, True)

    def unload(self) -> None:
        if hasattr(self.instance, "finalize"):
            self.instance.finalize()


def _report(error: BaseException, fail: Callable[[BaseException], None]) -> None:
    if isinstance(error, ModuleNotFoundError):
        explain_import(error)
    fail(error)
