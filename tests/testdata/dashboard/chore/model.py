"""Echoes `text`. Until the file `release` exists, `hold` waits at 40% and a text that starts with `fail` fails."""

import time
from pathlib import Path


class Model:
    def predict(self, inputs, parameters, progress):
        text = inputs["text"][0].decode()
        release = Path(parameters.get("release", "never"))
        progress(0.4)
        while text == "hold" and not release.exists():
            time.sleep(0.05)
        if text.startswith("fail") and not release.exists():
            raise RuntimeError(text)
        return {"echo": [text]}
