# /// script
# requires-python = ">=3.11"
# dependencies = ["numpy==2.4.6", "scikit-learn==1.9.1"]
# ///
"""Saves the two versions of the classifier."""

from pathlib import Path

import joblib
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB

for version, classifier in enumerate([LogisticRegression(C=10, solver="newton-cholesky"), GaussianNB()], 1):
    folder = Path(__file__).parent / "classifier" / str(version)
    folder.mkdir(parents=True, exist_ok=True)
    joblib.dump(classifier.fit(*load_iris(return_X_y=True)), folder / "model.joblib")
