"""Tells its environment, or fails with a message that quotes its input."""

import os

import numpy as np


class Model:
    def predict(self, inputs):
        text = inputs["text"][0].decode()
        if text.startswith("refuse"):
            float(text)
        if text.startswith("fail"):
            try:
                float(text)
            except ValueError as cause:
                raise KeyError(text) from cause
        return {"told": np.array([repr(dict(os.environ)).encode()], dtype=object)}
