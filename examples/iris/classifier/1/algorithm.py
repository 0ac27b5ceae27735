"""Version 1: logistic regression."""

from sklearn.linear_model import LogisticRegression


def new_classifier() -> LogisticRegression:
    return LogisticRegression(C=10, solver="newton-cholesky")
