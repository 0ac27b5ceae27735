from collections.abc import Iterator
from typing import TypedDict


class Piece(TypedDict):
    text: str
    place: int


class Model:
    def predict(self, prompt: str) -> Iterator[Piece]:
        for place, word in enumerate(prompt.split()):
            yield {"text": word, "place": place}
