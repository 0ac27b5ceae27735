"""A model must give and refuse the same, whether it is served or loaded by jetinfer.testing."""

import asyncio
import datetime
import io
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from PIL import Image

from jetinfer import Client, errors, testing

MODELS = Path(__file__).parent / "testdata" / "models"
Find = Callable[[str], Any]


@dataclass
class Box:
    label: str
    corners: Any
    crop: bytes


@pytest.fixture(params=["served", "loaded"])
def model(request: pytest.FixtureRequest) -> Find:
    if request.param == "loaded":
        return lambda name: testing.load(MODELS / name)
    client: Client = request.getfixturevalue("client")
    return client.model


def test_defaults_and_parameters(model: Find) -> None:
    extra = {"rate": 0.001, "country": "no", "day": "2020-01-02", "k": [1]}
    outputs = model("kinds").options(parameters={"k": (1,)}).predict(text="é")
    assert outputs == {"text": "é", "count": 3, "ratio": 0.5, "mode": "fast", "extra": extra}
    assert (type(outputs["count"]), outputs.version) == (int, 1)


@pytest.mark.parametrize(
    ("name", "value", "want"),
    [
        ("count", np.int64(2**63 - 1), 2**63 - 1),
        ("count", 2.0, 2),
        ("ratio", None, None),
        ("ratio", 1, 1.0),
        ("ratio", -np.inf, -np.inf),
        ("scores", np.array([0.5, -0.0, 1e30, 10, np.inf]), [0.5, -0.0, 1e30, 10.0, np.inf]),
        ("scores", [], []),
        ("array", [[1, np.nan]], np.array([[1, np.nan]], np.float32)),
        ("array", np.zeros((0, 2)), np.zeros((0, 2), np.float32)),
        ("boxes", [Box("a", np.arange(2), b"\xff")], [{"label": "a", "corners": [0.0, 1.0], "crop": b"\xff"}]),
        ("data", b"text", b"text"),
    ],
)
def test_values(model: Find, name: str, value: Any, want: Any) -> None:
    assert repr(model("kinds").predict(text="a", **{name: value})[name]) == repr(want)


def test_files(model: Find, tmp_path: Path) -> None:
    (tmp_path / "table.csv").write_text("a,b")
    inputs = {"document": tmp_path / "table.csv", "image": Image.new("RGB", (3, 2)), "day": datetime.date(2024, 1, 1)}
    outputs = model("kinds").predict(text="a", **inputs)
    assert (outputs["document"], outputs["weekday"]) == ([".csv", "a,b"], 1)
    assert (outputs["image"].content_type, Image.open(io.BytesIO(outputs["image"])).size) == ("image/png", (2, 3))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"text": 1}, '"text"'),
        ({"text": None}, '"text".*null'),
        ({"cuont": 1}, 'did you mean "count"'),
        ({"count": -1}, '"count".*at least 0'),
        ({"count": True}, '"count"'),
        ({"count": 2**63}, '"count"'),
        ({"mode": "quick"}, '"mode".*"fast"'),
        ({"array": np.array([True])}, '"array"'),
        ({"array": [[1], []]}, '"array"'),
        ({"boxes": [{"label": "a"}]}, "corners"),
        ({"document": "model.py"}, '"document"'),
        ({"image": b"no"}, '"image"'),
        ({"text": "refuse"}, "as asked"),
    ],
)
def test_refusals(model: Find, inputs: dict[str, Any], message: str) -> None:
    with pytest.raises(errors.InvalidInput, match=message):
        model("kinds").predict(**{"text": "a", **inputs})


def test_failures(model: Find) -> None:
    kinds = model("kinds")
    with pytest.raises(errors.InvalidInput, match=r'"text".*missing'):
        kinds.predict()
    with pytest.raises(errors.ModelFailed):
        kinds.predict(text="break")
    with pytest.raises(errors.ModelFailed):
        kinds.predict(text="wrong")


def test_a_generator(model: Find) -> None:
    letters = model("letters")
    responses, gathered = [{"letter": "a", "code": 97}, {"letter": "b", "code": 98}], {"letter": "ab", "code": [97, 98]}

    async def call() -> list[Any]:
        return [await letters.apredict(text="ab"), *[outputs async for outputs in letters.astream(text="ab")]]

    assert [letters.predict(text="ab"), *letters.stream(text="ab")] == asyncio.run(call()) == [gathered, *responses]
    assert [outputs["text"] for outputs in model("kinds").stream(text="a")] == ["a"]


def test_declared_tensors(model: Find) -> None:
    mirror = model("mirror")
    outputs = mirror.predict(int8=[1, 2], bf16=1.001, fp64=[], text="é", file=[b"a"])
    want = {
        "bf16": np.array([[1]], np.float32),
        "file": [b"a"],
        "fp64": np.zeros((0, 0)),
        "int8": np.array([[1, 2]], np.int8),
        "parameters": ["{}"],
        "text": ["é"],
    }
    assert (repr(dict(sorted(outputs.items()))), outputs.version) == (repr(want), 2)
    for value in (300, [[[1]]], "a"):
        with pytest.raises(errors.InvalidInput, match='"int8"'):
            mirror.predict(int8=value)
    assert [outputs["word"] for outputs in model("words").stream(text="a b")] == [["a"], ["b"]]
    with pytest.raises(errors.Unsupported):
        model("words").predict(text="a")


def test_a_sequence(model: Find) -> None:
    total = model("sum").options(parameters={"sequence_id": "parity"})
    total.options(parameters={"sequence_start": True}).predict(x=1)
    assert total.options(parameters={"sequence_end": True}).predict(x=2)["total"] == [3]
    with pytest.raises(errors.SequenceLost):
        total.predict(x=1)


def test_a_typed_task(client: Client) -> None:
    outputs = client.model("kinds").submit(text="a", ratio=np.inf, array=np.arange(2)).result()
    assert (outputs["text"], outputs["ratio"], outputs["array"].dtype) == ("a", np.inf, np.float32)
