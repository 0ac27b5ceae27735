"""A weighted sum of each row. Replace it with your own model."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


class Model:
    def load(self, context: Any) -> None:
        """Runs once in each process. Read your weights here, from context.dir, which is this folder."""
        self.weights = np.array(context.parameters["weights"], dtype=np.float32)

    def predict(self, inputs: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        """Turns the inputs of model.yaml into its outputs. Raise ValueError to refuse a request."""
        return {"y": inputs["x"] @ self.weights}
