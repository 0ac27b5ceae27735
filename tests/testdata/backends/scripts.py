"""Models of the pytorch backend, with each way in which Triton matches names."""

from typing import Any

import numpy as np
import torch
import torchvision
from cases import expect, version_folder
from torch.jit._freeze import freeze
from torch.jit._script import script
from torch.jit._trace import trace

A, B = torch.arange(6.0).reshape(2, 3), torch.tensor([[5.0, 1, 9], [2, 8, 3]])
BATCHED = 'platform: "pytorch_libtorch" max_batch_size: 4 dynamic_batching {}'


class Pair(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.Dropout())

    def forward(self, left: torch.Tensor, right: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return self.layers(left - 2 * right), (left - right).argmax(1, keepdim=True)


class Keyed(torch.nn.Module):
    def forward(self, given: dict[str, torch.Tensor]) -> torch.Tensor:
        return given["a"] - given["b"]


class Words(torch.nn.Module):
    def forward(self, words: list[str], boxes: torch.Tensor) -> tuple[list[str], torch.Tensor]:
        return [word + "!" for word in words], torchvision.ops.nms(boxes, boxes[:, 2], 0.5)


class Centred(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x - x.mean(0)


def case(name: str, module: Any, config: str, inputs: dict[str, Any], outputs: dict[str, Any]) -> None:
    def arrays(values: dict[str, Any]) -> dict[str, Any]:
        return {key: np.array(v, object) if isinstance(v, list) else v.detach().numpy() for key, v in values.items()}

    module.save(version_folder(name) / "model.pt")
    expect(name, config, arrays(inputs), arrays(outputs))


pair = Pair()
training = script(pair)
scores, best = pair.eval()(A, B)
case("indexed", training, BATCHED, {"IN__1": B, "IN__0": A}, {"BEST__1": best, "SCORES__0": scores})
case("named", trace(pair, (A, B)), BATCHED, {"right": B, "left": A}, {"only__1": best})
frozen = freeze(script(pair))
case("ordered", frozen, BATCHED, {"z__1": A, "y": B}, {"scores": scores, "best__0": best})
case("keyed", script(Keyed()), 'backend: "pytorch"', {"b": B, "a": A}, {"difference": A - B})
words, boxes = ["één", "two"], torch.tensor([[0.0, 0, 4, 4], [0, 0, 5, 4], [9, 9, 10, 10]])
loud, kept = Words()(words, boxes)
case("words", script(Words()), "", {"words": words, "boxes": boxes}, {"loud": loud, "kept": kept})
# Without dynamic_batching, requests must not share a run.
case("centred", script(Centred()), "max_batch_size: 8", {"x": B}, {"y": Centred()(B)})
