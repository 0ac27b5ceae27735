"""Echoes x after a short sleep, and says which replica it was.

A row that starts with -1 raises. One that starts with -2 hangs, and one with -3 finds a service
down, while the folder `control` has a file named `hang` or `outage`.
"""

import os
import time
from pathlib import Path
from typing import Any


class Model:
    def predict(self, inputs: dict[str, Any], parameters: dict[str, Any]) -> dict[str, Any]:
        control, firsts = Path(parameters["control"]), inputs["x"][:, 0]
        if -1 in firsts:
            raise IndexError("a bad input")
        if -3 in firsts and (control / "outage").exists():
            raise ConnectionError("the service is down")
        while -2 in firsts and (control / "hang").exists():
            time.sleep(0.05)
        time.sleep(0.04)
        return {"y": inputs["x"], "replica": [os.getppid()] * len(firsts)}
