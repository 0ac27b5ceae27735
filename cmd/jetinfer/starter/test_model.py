"""Run `pytest`. It needs the package jetinfer, from its wheel or a clone, and what requirements.txt lists."""

from pathlib import Path

import pytest

import jetinfer.testing


@pytest.fixture(scope="module")
def model() -> jetinfer.testing.LoadedModel:
    """Runs in this process, with the checks and conversions of a server."""
    return jetinfer.testing.load(Path(__file__).parent)


def test_spam(model: jetinfer.testing.LoadedModel) -> None:
    assert model.predict(text="A FREE prize!") == {"spam": True, "found": ["free", "prize"]}


def test_one_word_is_not_enough(model: jetinfer.testing.LoadedModel) -> None:
    assert not model.predict(text="Are you free today?")["spam"]


def test_a_number_is_refused(model: jetinfer.testing.LoadedModel) -> None:
    with pytest.raises(jetinfer.errors.InvalidInput, match="text"):
        model.predict(text=7)
