"""Embeds a text as its length and its words, each of which is a token."""

from typing import Any, TypedDict


class Embedded(TypedDict):
    embedding: list[float]
    input_token_count: int


class Model:
    def predict_batch(self, text: list[str], parameters: dict[str, Any]) -> list[Embedded]:
        if not parameters["truncate"] and any(len(one.split()) > 4 for one in text):
            raise ValueError("a text has more than 4 tokens")
        return [{"embedding": [len(one), len(one.split())], "input_token_count": len(one.split())} for one in text]
