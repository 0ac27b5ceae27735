from __future__ import annotations

import datetime
import enum
from dataclasses import dataclass, field
from typing import Annotated, Literal, Optional

import numpy as np
from numpy.typing import NDArray


class Color(enum.Enum):
    RED = "red"
    BLUE = "blue"


@dataclass
class Tree:
    value: int | str
    children: list[Tree] = field(default_factory=list)


@dataclass
class Result:
    seen: str
    doubled: list[float]
    limit: int | None
    boxes: Annotated[NDArray[np.float32], (-1, 2)]
    tree: Tree | None
    big: bool


class Model:
    def predict(
        self,
        values: list[float],
        limit: Optional[int] = 5,  # noqa: UP045 - both spellings must work
        boxes: Annotated[np.ndarray, "float32", (-1, 2)] | None = None,
        color: Color = Color.RED,
        mode: Literal["a", "b"] = "a",
        pair: tuple[int, str] = (0, ""),
        counts: dict[int, float] | None = None,
        day: datetime.date | None = None,
        tree: Tree | None = None,
        parameters=None,
    ) -> Result:
        given = (color, mode, pair, counts, day, tree, None if boxes is None else boxes.dtype, parameters)
        seen = " ".join(str(value) for value in given if value)
        return Result(seen, [2 * v for v in values], limit, [] if boxes is None else boxes, tree, len(values) > 1)
