"""Echoes x after sleeping, and says which replica it was. SLEEPER_FACTOR makes one replica slower."""

import os
import time


class Model:
    def predict(self, inputs, parameters):
        time.sleep(parameters["seconds"] * float(os.environ.get("SLEEPER_FACTOR", "1")))
        return {"y": inputs["x"], "replica": [os.getppid()] * len(inputs["x"])}
