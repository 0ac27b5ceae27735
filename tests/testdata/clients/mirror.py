"""A model that returns its scores, and as JSON the parameters that reached it."""

import json

import numpy as np


class Model:
    def predict(self, inputs, parameters):
        scores = inputs["scores"]
        return {"same": scores, "seen": np.array([json.dumps(dict(parameters))] * len(scores), dtype=object)}
