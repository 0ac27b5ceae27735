# /// script
# requires-python = ">=3.11"
# dependencies = ["numpy==2.4.6", "pillow==13.0.0"]
# ///
"""Writes the samples, from digits that the classifiers were not trained on."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

HERE = Path(__file__).parent
SIDE = 8
PITCH = SIDE + 2
ZOOM = 4
SHORT = "31415"


def save(name: str, digits: list[dict[str, Any]], columns: int, lines: int) -> None:
    page = np.zeros((lines * PITCH, columns * PITCH), np.uint8)
    for index, digit in enumerate(digits):
        top, left = (PITCH * place + 1 for place in divmod(index, columns))
        page[top : top + SIDE, left : left + SIDE] = np.reshape(digit["pixels"], (SIDE, SIDE))
    Image.fromarray(page.repeat(ZOOM, axis=0).repeat(ZOOM, axis=1)).save(HERE / "samples" / name, optimize=True)


def main() -> None:
    held_out = json.loads((HERE.parent / "digits" / "held_out.json").read_text())
    unused = {str(value): [digit for digit in held_out if digit["digit"] == value] for value in range(10)}
    (HERE / "samples").mkdir(exist_ok=True)
    save("blank.png", [], len(SHORT), 1)
    save("page.png", held_out, 30, 12)
    save("short.png", [unused[character].pop(0) for character in SHORT], len(SHORT), 1)


if __name__ == "__main__":
    main()
