"""Runs a TorchScript file, and matches its arguments and results with a config's tensors as Triton does."""

import importlib
import re
import warnings
from pathlib import Path
from typing import Any

import torch

# PyTorch 2.16 no longer exports this as torch.jit.load. Earlier releases have it here too.
from torch.jit._serialization import load

from jetinfer_host.loading import Context, ContractError

# What follows the first two underscores of a name such as INPUT__0 is its place.
INDEXED = re.compile(r"(?:(?!__).)*__([0-9]+)")


def _places(names: list[str]) -> list[int]:
    """Goes by the indexes in the names if all have one, and otherwise by their order."""
    found = [match for name in names if (match := INDEXED.fullmatch(name))]
    return [int(match[1]) for match in found] if len(found) == len(names) else list(range(len(names)))


def _bind(names: list[str], arguments: list[Any]) -> dict[str, str]:
    """Returns the argument of forward that each input goes to."""
    known = [argument.name for argument in arguments]
    places = [known.index(name) for name in names] if set(names) <= set(known) else _places(names)
    required = {place for place, argument in enumerate(arguments) if not argument.has_default_value()}
    if len(set(places)) < len(places) or max(places) >= len(known) or not required <= set(places):
        raise ContractError(
            f"forward takes ({', '.join(known)}), which the inputs {', '.join(names)} of config.pbtxt do not match; "
            "name them as its arguments, or as NAME__0, NAME__1 and so on"
        )
    return {name: known[place] for name, place in zip(names, places, strict=True)}


def _open(file: Path, device: str) -> Any:
    warnings.filterwarnings("ignore", ".torch.jit.load. is ", FutureWarning)
    try:
        return load(file, map_location=device)
    except RuntimeError as error:
        if "torchvision::" not in str(error):
            raise
    # The import registers its operators, and takes seconds that most models need not spend.
    importlib.import_module("torchvision")
    return load(file, map_location=device)


class Model:
    def load(self, context: Context) -> None:
        given = context.parameters
        self._settings, self._device = given["settings"], context.device
        torch.set_num_threads(self._settings["threads"] or given["cpus"])
        torch.backends.cudnn.enabled = self._settings["cudnn"]
        torch.backends.cudnn.allow_tf32 = False
        # A build without kernels for the device finds it all the same, and fails only when it computes.
        torch.ones(1, device=context.device).add(1).cpu()
        try:
            self._module = _open(context.dir / given["file"], context.device)
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, ValueError) as error:
            raise ContractError(
                f"PyTorch {torch.__version__} cannot load {given['file']} as TorchScript: {str(error).strip()[:400]}\n"
                "It must be saved by torch.jit.save. Weights from torch.save need a Python class that loads them."
            ) from None
        # A frozen module has no modes.
        if hasattr(self._module, "training"):
            self._module.eval()
        self._datatypes = {declared["name"]: declared["datatype"] for declared in given["inputs"]}
        arguments = self._module.forward.schema.arguments[1:]
        takes_dict = len(arguments) == 1 and arguments[0].type.kind() == "DictType"
        self._arguments = None if takes_dict else _bind(list(self._datatypes), arguments)
        outputs = [declared["name"] for declared in given["outputs"]]
        self._outputs = dict(zip(outputs, _places(outputs), strict=True))

    def _argument(self, name: str, array: Any) -> Any:
        if self._datatypes[name] == "BYTES":
            return [element.decode() for element in array.flat]
        # BF16 arrives as float32.
        return torch.from_numpy(array).to(self._device, torch.bfloat16 if self._datatypes[name] == "BF16" else None)

    def predict(self, inputs: dict[str, Any]) -> dict[str, Any]:
        values = {name: self._argument(name, array) for name, array in inputs.items()}
        with (
            torch.inference_mode(self._settings["inference_mode"]),
            torch.no_grad(),
            torch.jit.optimized_execution(self._settings["optimize"]),
        ):
            if self._arguments is None:
                results = self._module(values)
            else:
                results = self._module(**{self._arguments[name]: value for name, value in values.items()})
        if not isinstance(results, tuple):
            results = (results,)
        for name, place in self._outputs.items():
            if place >= len(results):
                raise RuntimeError(f"output {name} is result {place}, counting from 0, but forward has {len(results)}")
            result = results[place]
            if not (torch.is_tensor(result) or (isinstance(result, list) and all(isinstance(x, str) for x in result))):
                raise RuntimeError(
                    f"forward gives a {type(result).__name__} for output {name}; "
                    "it must return a tensor, a list of strings, or a tuple of those"
                )
        return {name: results[place] for name, place in self._outputs.items()}
