from pathlib import Path
from typing import Annotated

from PIL import Image
from pydantic import BaseModel, Field, field_validator


class Options(BaseModel):
    angle: int = Field(90, alias="by", ge=0, description="Degrees.")
    mask: Path | None = None

    @field_validator("angle")
    @classmethod
    def square(cls, angle):
        if angle % 90:
            raise ValueError("it must be a right angle")
        return angle


class Turned(BaseModel):
    image: Image.Image
    width: int = Field(le=2)
    secret: str = Field("s", exclude=True)
    model_config = {"arbitrary_types_allowed": True}


class Model:
    def predict(
        self,
        image: Image.Image,
        options: Options | None = None,
        tag: Annotated[str, Field(pattern="^[a-z]*$")] = "",
        times: int = Field(1, le=4),
    ) -> Turned:
        image = image.rotate(times * (options or Options()).angle, expand=True)
        return Turned(image=image, width=image.width)
