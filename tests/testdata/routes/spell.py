"""Yields the letters of a text. Files in the folder `marks` tell a test how far it got."""

import os
import time
from collections.abc import Iterator
from pathlib import Path


class Model:
    def predict(self, text: str, pause: float = 0, crash_at: int = -1, marks: str = "") -> Iterator[str]:
        try:
            for i, letter in enumerate(text):
                if i == crash_at and not Path(marks, "crashed").exists():
                    Path(marks, "crashed").touch()
                    os._exit(1)
                if marks:
                    Path(marks, "began").touch()
                time.sleep(pause)
                yield letter
        finally:
            if marks:
                Path(marks, "stopped").touch()
