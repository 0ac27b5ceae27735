"""Version 2: Gaussian naive Bayes."""

from sklearn.naive_bayes import GaussianNB


def new_classifier() -> GaussianNB:
    return GaussianNB()
