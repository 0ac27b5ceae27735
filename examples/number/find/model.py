"""Finds white digits on black, in reading order, and frames each as the classifiers' training images were."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

SIDE = 8
INK = 0.1  # Anything darker is background.
MAX_DIGITS = 10_000

Greys = NDArray[np.float32]


def runs(marked: Any) -> list[list[int]]:
    """The start and end of each stretch of true values."""
    edges = np.flatnonzero(np.diff(marked, prepend=False, append=False))
    return [[int(start), int(end)] for start, end in edges.reshape(-1, 2)]


def find_boxes(picture: Greys) -> list[tuple[int, int, int, int]]:
    """Blank rows part the lines, and blank columns the digits of a line."""
    ink = picture > INK
    return [
        (left, top, right, bottom)
        for top, bottom in runs(ink.any(axis=1))
        if bottom - top >= SIDE
        for left, right in runs(ink[top:bottom].any(axis=0))
    ]


def shrinker(length: int, start: float, cell: float) -> Any:
    """A matrix that averages `length` pixels into SIDE cells from `start` on. What lies outside counts as black."""
    edges = start + cell * np.arange(SIDE + 1)
    covered = np.clip(edges[:, None] - np.arange(length), 0, 1)
    return np.diff(covered, axis=0) / cell


def frame(digit: Greys) -> Any:
    """Scales a digit to fill the height, with its centre of mass in the middle."""
    height, width = digit.shape
    centre = np.average(np.arange(width) + 0.5, weights=digit.sum(axis=0))
    cell = height / SIDE
    return shrinker(height, 0, cell) @ digit @ shrinker(width, centre - height / 2, cell).T


class Model:
    def predict(self, inputs: dict[str, Any]) -> dict[str, Any]:
        picture = inputs["picture"][0, 0]
        boxes = find_boxes(picture)
        if len(boxes) > MAX_DIGITS:
            raise ValueError(f"the picture has {len(boxes)} marks, and the limit is {MAX_DIGITS}; send it in parts")
        crops = [frame(picture[top:bottom, left:right]) for left, top, right, bottom in boxes]
        return {
            "crops": np.array(crops, np.float32).reshape(-1, 1, SIDE, SIDE),
            "boxes": np.array(boxes, np.int32).reshape(-1, 4),
        }
