"""Makes jetinfer build its default Python environment before the tests start."""

from typing import Any


class Model:
    def predict(self, inputs: dict[str, Any]) -> dict[str, Any]:
        return {"y": inputs["x"]}
