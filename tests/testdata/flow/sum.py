"""Adds `x` to the sequence's total. Without sequences, the total is `x`.

Parameters: `name` records the call, `hold` waits for the file NAME.go, `do` is raise or exit.
"""

import os
import time
from pathlib import Path


class Plain:
    def predict(self, inputs, parameters):
        return add(inputs, parameters, {})


class Stateful:
    def predict(self, inputs, parameters, state):
        return add(inputs, parameters, state)


def add(inputs, parameters, state):
    base = Path(parameters["control"]) / parameters.get("name", "any")
    with open(base, "a") as record:
        record.write(f"{inputs['x'][0]}\n")
    while parameters.get("hold") and not base.with_suffix(".go").exists():
        time.sleep(0.005)
    state["total"] = state.get("total", 0) + inputs["x"] * parameters.get("factor", 1)
    if parameters.get("do") == "raise":
        raise RuntimeError("a bug")
    if parameters.get("do") == "exit":
        os._exit(7)
    return {"n": state["total"], "replica": [os.getppid()]}
