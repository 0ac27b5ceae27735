import numpy as np


class Model:
    def predict(self, inputs):
        for n in range(inputs["count"][0]):
            yield {"n": np.array([n])}
