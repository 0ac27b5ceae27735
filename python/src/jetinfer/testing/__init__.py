"""Runs a model's class in this process, so that a test needs no server.

model = jetinfer.testing.load("rag", models={"embed": lambda text: {"vector": [0.0, 1.0]}})
assert model.predict(question="Why?")["output"] == "Because."
"""

from ._loaded import LoadedModel, load
from ._triton import TritonModel, load_triton

__all__ = ["LoadedModel", "TritonModel", "load", "load_triton"]
