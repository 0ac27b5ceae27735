"""A model that turns a text into three numbers: its bytes, its spaces, and a third."""

import numpy as np


class Model:
    def predict(self, inputs):
        return {"vector": np.array([[len(text), text.count(b" "), 1 / 3] for text in inputs["text"]])}
