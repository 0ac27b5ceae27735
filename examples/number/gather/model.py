"""Joins digits into a number. It stays text, which keeps leading zeros and has no largest value."""

from typing import Any


class Model:
    def predict(self, inputs: dict[str, Any]) -> dict[str, bytes]:
        return {"number": b"".join(inputs["digits"])}
