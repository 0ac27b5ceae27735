"""Scores photos against the 1,000 ImageNet classes."""

from typing import Any

import torch
from transformers import ResNetForImageClassification


class Model:
    def load(self, context: Any) -> None:
        self.device = context.device
        self.network = ResNetForImageClassification.from_pretrained(context.dir).to(self.device).eval()

    def predict(self, inputs: dict[str, Any]) -> dict[str, torch.Tensor]:
        with torch.inference_mode():
            pixels = torch.from_numpy(inputs["pixels"]).to(self.device)
            return {"logits": self.network(pixels).logits}
