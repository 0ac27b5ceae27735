"""What all the classes share: their settings, and the reading of a request's parameters."""

import functools
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Parameters = dict[str, Any]


class Saved:
    """A loaded folder. Its settings are those of package pretrained's type of that name."""

    def __init__(self, context: Any) -> None:
        self.settings: dict[str, Any] = context.parameters["settings"]
        self.root: Path = context.dir
        # That of config.json, the tokenizer and the weights.
        self.folder: Path = self.root / self.settings["folder"]
        self.device: str = context.device
        self.gpu_memory: int | None = context.gpu_memory
        self.threads: int = context.parameters["threads"]
        self.trusted: bool = self.settings["trust_remote_code"]
        self.is_onnx: bool = self.settings["weights"].lower().endswith(".onnx")
        if not self.trusted:
            # Every file is here. Offline, a config cannot make the library fetch code, such as an attention kernel.
            os.environ["HF_HUB_OFFLINE"] = "1"
        if self.is_onnx and "torch" not in sys.modules:
            # transformers imports PyTorch wherever it is installed, which takes seconds.
            sys.modules["torch"] = sys.modules["torchvision"] = None  # type: ignore[assignment]

    def read(self, name: str, **options: Any) -> Any:
        """Calls from_pretrained of the class of transformers that has this name."""
        import transformers

        return getattr(transformers, name).from_pretrained(self.folder, trust_remote_code=self.trusted, **options)

    @functools.cached_property
    def labels(self) -> list[str]:
        """Only timm's config needs transformers to name its classes, and an ONNX file's may be of an unknown type."""
        if self.settings["labels"]:
            return list(self.settings["labels"])
        names = (
            json.loads((self.folder / "config.json").read_bytes()).get("id2label") or self.read("AutoConfig").id2label
        )
        by_index = {int(index): str(name) for index, name in names.items()}
        return [by_index.get(index, f"LABEL_{index}") for index in range(max(by_index) + 1)]


def flag(parameters: Parameters, name: str) -> bool:
    # A query string from Python spells it False, which arrives as text.
    value = str(parameters[name]).lower()
    if value not in ("true", "false"):
        raise ValueError(f"the parameter {name} is {parameters[name]!r}; it must be true or false")
    return value == "true"


def number(parameters: Parameters, name: str, least: float, most: float) -> float:
    value = parameters[name]
    if isinstance(value, bool) or not isinstance(value, int | float) or not least <= value <= most:
        raise ValueError(f"the parameter {name} is {value!r}; it must be a number from {least} to {most}")
    return value


def text(parameters: Parameters, name: str) -> str:
    """A query string makes a number of what looks like one."""
    value = parameters[name]
    if isinstance(value, dict | list):
        raise ValueError(f"the parameter {name} must be a text")
    return "" if value is None else str(value)


def sigmoid(x: Any) -> Any:
    return np.exp(-np.logaddexp(0, -x))


def softmax(x: Any) -> Any:
    powers = np.exp(x - x.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def _gelu(x: Any) -> Any:
    from math import erf

    return x * (1 + np.vectorize(erf, otypes=[x.dtype])(x * 0.5**0.5)) / 2


# By the names of PyTorch's classes. Package pretrained refuses others.
ACTIVATIONS: dict[str, Callable[[Any], Any]] = {
    "Identity": lambda x: x,
    "Sigmoid": sigmoid,
    "Softmax": softmax,
    "Tanh": np.tanh,
    "ReLU": lambda x: np.maximum(x, 0),
    "GELU": _gelu,
    "SiLU": lambda x: x * sigmoid(x),
}


def best_label(saved: Saved, logits: Floats) -> tuple[str, float]:
    scores = ACTIVATIONS[saved.settings["activation"]](logits)
    best = int(logits.argmax())
    return saved.labels[best], float(scores[best])
