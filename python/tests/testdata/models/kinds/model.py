import datetime
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypedDict

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import Field


@dataclass
class Box:
    label: str
    corners: list[float]
    crop: bytes = b""


class Answer(TypedDict, total=False):
    text: str
    count: int
    ratio: float | None
    mode: str
    scores: list[float]
    array: NDArray[np.float32]
    boxes: list[Box]
    data: bytes
    document: list[str]
    image: Image.Image
    weekday: int
    extra: dict[str, Any]


class Model:
    def predict(
        self,
        parameters,
        text: str,
        count: Annotated[int, Field(ge=0)] = 3,
        ratio: float | None = 0.5,
        mode: Literal["fast", "slow"] = "fast",
        scores: list[float] | None = None,
        array: NDArray[np.float32] | None = None,
        boxes: list[Box] | None = None,
        data: bytes | None = None,
        document: Path | None = None,
        image: Image.Image | None = None,
        day: datetime.date | None = None,
    ) -> Answer:
        if text in ("refuse", "break"):
            raise (ValueError if text == "refuse" else KeyError)("as asked")
        given = {
            "scores": scores,
            "array": array,
            "boxes": boxes,
            "data": data,
            "document": document and [document.suffix, document.read_text()],
            "image": image and image.rotate(90, expand=True),
            "weekday": day and day.isoweekday(),
            "extra": parameters,
        }
        answer = {"text": text, "count": "wrong" if text == "wrong" else count, "ratio": ratio, "mode": mode}
        return answer | {name: value for name, value in given.items() if value is not None}
