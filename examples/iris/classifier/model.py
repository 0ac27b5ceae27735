"""Gives each flower a probability for each of the three species."""

from typing import Any

from algorithm import new_classifier
from sklearn.datasets import load_iris


class Model:
    def load(self, context: Any) -> None:
        # A model that is slow to fit would read a saved one from context.dir instead.
        self.classifier = new_classifier().fit(*load_iris(return_X_y=True))

    def predict(self, inputs: dict[str, Any]) -> dict[str, Any]:
        return {"probabilities": self.classifier.predict_proba(inputs["centimetres"])}
