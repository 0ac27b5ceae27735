"""Counts to `count`, and records each response in the control folder before it yields it.

Parameters: `width` pads the responses, `fail_at` raises, `hold_at` waits for the file NAME.go.
"""

import os
import time
from pathlib import Path

import numpy as np


class Model:
    def predict(self, inputs, parameters):
        base = Path(parameters["control"]) / parameters.get("name", "any")
        pad = np.zeros(parameters.get("width", 0), np.int64)
        with open(base, "a", buffering=1) as record:
            try:
                for n in range(inputs["count"][0]):
                    if n == parameters.get("fail_at"):
                        raise RuntimeError("the ink ran out")
                    while n == parameters.get("hold_at") and not base.with_suffix(".go").exists():
                        time.sleep(0.005)
                    record.write(f"{n}\n")
                    yield {"n": [n], "replica": [os.getppid()], "pad": pad}
            finally:
                base.with_suffix(".closed").touch()
