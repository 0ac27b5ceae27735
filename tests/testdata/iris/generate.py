# /// script
# requires-python = ">=3.11"
# dependencies = ["scikit-learn==1.9.1"]
# ///
"""Writes the feature store's flowers.csv, and scikit-learn's own probabilities for every flower."""

import json
from pathlib import Path

from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB

HERE = Path(__file__).resolve().parent
EXAMPLE = HERE.parents[2] / "examples" / "iris"

x, y = load_iris(return_X_y=True)
rows = [",".join(map(str, [number, *flower])) for number, flower in enumerate(x.tolist(), 1)]
(EXAMPLE / "flowers.csv").write_text("\n".join(["id,sepal_length,sepal_width,petal_length,petal_width", *rows, ""]))

versions = [LogisticRegression(C=10, solver="newton-cholesky"), GaussianNB()]
probabilities = [classifier.fit(x, y).predict_proba(x).round(7).tolist() for classifier in versions]
flowers = [
    json.dumps({"id": number, "version1": first, "version2": second})
    for number, (first, second) in enumerate(zip(*probabilities, strict=True), 1)
]
(HERE / "reference.json").write_text("[\n" + ",\n".join(flowers) + "\n]\n")
