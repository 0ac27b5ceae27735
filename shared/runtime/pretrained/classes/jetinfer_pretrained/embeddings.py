"""Sentence embeddings: the modules of sentence-transformers that follow its Transformer, in numpy."""

from collections.abc import Callable
from typing import Annotated, Any, TypedDict

import numpy as np

from .base import ACTIVATIONS, Floats, Parameters, Saved, flag, text
from .tokens import TextNetwork

# Each takes the vectors of the tokens that count, and their positions from 1.
POOLING: dict[str, Callable[[Any, Any], Any]] = {
    "cls": lambda vectors, _: vectors[0],
    "max": lambda vectors, _: vectors.max(axis=0),
    "mean": lambda vectors, _: vectors.mean(axis=0),
    "mean_sqrt_len_tokens": lambda vectors, _: vectors.sum(axis=0) / len(vectors) ** 0.5,
    "weightedmean": lambda vectors, positions: np.average(vectors, axis=0, weights=positions),
    "lasttoken": lambda vectors, _: vectors[-1],
}


class Embedding(TypedDict):
    embedding: Annotated[np.ndarray, "float32", (-1,)]
    input_token_count: int


class Embedder:
    def load(self, context: Any) -> None:
        self._network = TextNetwork(context, "AutoModel")
        self._settings = self._network.saved.settings
        self._layers = [_load_layer(self._network.saved, layer) for layer in self._settings["layers"] or []]
        choose_prompt(self._settings, context.parameters)

    def predict_batch(self, text: list[str], parameters: Parameters) -> list[Embedding]:
        width = self._settings["width"]
        if parameters["dimensions"] != width:
            raise ValueError(
                f"the signature fixes dimensions at {width}; set it in model.yaml, or call /v1/embeddings or /embed"
            )
        prompt, tokenizer = choose_prompt(self._settings, parameters), self._network.tokenizer
        rows = tokenizer.encode([[prompt + each] for each in text], parameters)
        skipped = tokenizer.prompt_length(prompt, parameters) if prompt and self._settings["skip_prompt"] else 0
        pooled = {index: self._pool(vectors, skipped, index) for index, vectors in self._network.run(rows)}
        vectors = np.stack([pooled[index] for index in range(len(rows))]).astype(np.float32)
        for layer in self._layers:
            vectors = layer(vectors)
        if self._settings["shortened"]:
            vectors = vectors[:, :width]
        if flag(parameters, "normalize"):
            vectors = _normalize(vectors)
        # sentence-transformers, too, applies a repository's truncate_dim after it has normalised.
        vectors = vectors[:, :width]
        return [Embedding(embedding=v, input_token_count=len(row.ids)) for v, row in zip(vectors, rows, strict=True)]

    def _pool(self, vectors: Floats, skipped: int, row: int) -> Any:
        if len(vectors) <= skipped:
            raise ValueError(f"row {row} has no tokens besides its prompt's, which this model leaves out")
        positions = np.arange(skipped + 1, len(vectors) + 1)
        return np.concatenate([POOLING[mode](vectors[skipped:], positions) for mode in self._settings["pooling"]])


def choose_prompt(settings: dict[str, Any], parameters: Parameters) -> str:
    """A prompt that is written out wins over a name."""
    name, prompts = text(parameters, "prompt_name"), settings["prompts"] or {}
    if name and name not in prompts:
        known = f"the model has {', '.join(map(repr, prompts))}" if prompts else "the model has no prompts"
        raise ValueError(f"prompt_name is {name!r}, but {known}; the parameter prompt takes any text")
    return text(parameters, "prompt") or str(prompts.get(name, ""))


def _normalize(vectors: Any) -> Any:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def _load_layer(saved: Saved, layer: dict[str, Any]) -> Callable[[Any], Any]:
    if layer["type"] == "Normalize":
        return _normalize
    weights = _read_weights(saved, layer["weights"])
    if layer["type"] == "LayerNorm":
        scale, shift = weights["norm.weight"], weights["norm.bias"]
        return lambda x: (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * scale + shift
    matrix, bias, activate = weights["linear.weight"].T, weights.get("linear.bias", 0), ACTIVATIONS[layer["activation"]]

    def dense(x: Any) -> Any:
        result = activate(x @ matrix + bias)
        if not layer["residual"]:
            return result
        return result + (x @ weights["residual.weight"].T if "residual.weight" in weights else x)

    return dense


def _read_weights(saved: Saved, name: str) -> dict[str, Floats]:
    if not name.endswith(".safetensors"):
        import torch

        tensors = torch.load(saved.root / name, map_location="cpu", weights_only=True)
        return {key: tensor.float().numpy() for key, tensor in tensors.items()}
    import safetensors

    weights = {}
    for key, tensor in safetensors.deserialize((saved.root / name).read_bytes()):
        if tensor["dtype"] == "BF16":  # numpy lacks it. It is the upper half of a float32.
            values = (np.frombuffer(tensor["data"], "<u2").astype(np.uint32) << 16).view(np.float32)
        else:
            values = np.frombuffer(tensor["data"], {"F16": "<f2", "F32": "<f4", "F64": "<f8"}[tensor["dtype"]])
        weights[key] = values.astype(np.float32).reshape(tensor["shape"])
    return weights
