"""Echoes each row of `text` after doing what its first word says, and notes every run in the folder `notes`.

A row is released once `notes` has a file that is named like it.
"""

import json
import os
import signal
import time
from pathlib import Path


class Model:
    def predict(self, inputs, parameters):
        notes = Path(parameters["notes"])
        rows = [text[:40].decode("ascii", "replace") for text in inputs["text"]]
        with (notes / "runs").open("a") as runs:
            runs.write(json.dumps(rows) + "\n")
        echoes = list(inputs["text"])
        for i, row in enumerate(rows):
            verb, _, rest = row.partition(" ")
            while verb == "hold" and not (notes / row).exists():
                time.sleep(0.01)
            if verb == "fail" and not (notes / row).exists():
                raise RuntimeError("the errand went wrong")
            if verb == "refuse":
                raise ValueError("not this errand")
            if verb == "exit":
                os._exit(7)
            if verb == "kill":
                os.kill(os.getppid(), signal.SIGKILL)
                os._exit(7)
            if verb == "grow":
                echoes[i] = b"g" * int(rest)
        if any(row.startswith("nap") for row in rows):
            time.sleep(0.02)
        return {"echo": echoes, "replica": [os.getppid()] * len(rows)}
