"""A model that the tests watch and steer. It multiplies x, and notes every run in the folder `notes`."""

import json
import time
from pathlib import Path

BAD_INPUT, BROKEN, EXTRA_ROW = -1, -2, -3


class Model:
    def predict(self, inputs, parameters):
        x, notes = inputs["x"], Path(parameters["notes"])
        with (notes / "runs").open("a") as runs:
            runs.write(json.dumps(x[:, 0].tolist()) + "\n")
        while parameters.get("hold") and not (notes / "released").exists():
            time.sleep(0.01)
        if (x == BAD_INPUT).any():
            raise ValueError("-1 is not allowed")
        if (x == BROKEN).any() or parameters.get("broken"):
            raise RuntimeError("the probe broke")
        if (x == EXTRA_ROW).any():
            x = x[[0, *range(len(x))]]
        return {"y": x * parameters.get("factor", 2)}
