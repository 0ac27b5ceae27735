import io
import json
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from PIL import Image

from jetinfer import Client, Outputs, errors

SPECIAL = [[np.nan, np.inf], [-np.inf, -0.0]]
ARRAYS = {
    "bool": np.array([[True, False]]),
    "uint8": np.array([[0, 255]], np.uint8),
    "uint64": np.array([[2**64 - 1]], np.uint64),
    "int8": np.zeros((0, 3), np.int8),
    "int64": np.array([[-(2**63), 2**53 + 1]], np.int64),
    "fp16": np.array(SPECIAL, np.float16),
    "bf16": np.array([[1.5, -np.inf]], np.float32),
    "fp32": np.array(SPECIAL, np.float32),
    "fp64": np.array([[0.1, 5e-324]]),
}


def assert_same_arrays(outputs: Outputs, arrays: dict[str, Any]) -> None:
    for name, want in arrays.items():
        got = outputs[name]
        assert (got.dtype, got.shape, got.tobytes()) == (want.dtype, want.shape, want.tobytes()), name
        assert got.flags.writeable


def test_arrays_come_back_bit_for_bit(client: Client) -> None:
    mirror = client.model("mirror")
    assert_same_arrays(mirror.predict(**ARRAYS), ARRAYS)
    assert_same_arrays(mirror.submit(**ARRAYS).result(), ARRAYS)
    assert_same_arrays(next(mirror.stream(**ARRAYS)), ARRAYS)


def test_a_large_array(client: Client) -> None:
    large = np.random.default_rng(0).random((1024, 1024), np.float32)
    assert_same_arrays(client.model("mirror").predict(fp32=large), {"fp32": large})


@pytest.mark.parametrize(
    "value",
    [
        [[1, 2], [3, 4]],
        np.array([[1.0, 2], [3, 4]]),
        np.array([[1, 3], [2, 4]], ">i2").T,
        [np.array([1, 2]), np.array([3, 4])],
        (np.array([1, 2]), [np.float32(3), np.int64(4)]),
    ],
)
def test_values_are_cast_to_the_signature(client: Client, value: Any) -> None:
    want = {"fp32": np.array([[1, 2], [3, 4]], np.float32), "int8": np.array([[1, 2], [3, 4]], np.int8)}
    assert_same_arrays(client.model("mirror").predict(fp32=value, int8=value), want)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"int8": np.array([[1, 300]])}, r'"int8" at \[0\]\[1\].*300'),
        ({"int64": np.array([0.5])}, "found 0.5"),
        ({"fp32": np.array([1e39])}, "out of range"),
        ({"fp32": np.array([1j])}, '"fp32": an array of complex128'),
        ({"int64": np.array(["2020-01-01"], "datetime64[ns]")}, '"int64": an array of datetime64'),
        ({"fp32": np.ma.masked_equal([1, 2], 2)}, "mask"),
        ({"text": print}, '"text": a value of type builtin'),
        ({"text": "\ud800"}, '"text": .*surrogate'),
        ({"txet": "a"}, '"text"'),
    ],
)
def test_what_does_not_fit_is_refused(client: Client, inputs: dict[str, Any], message: str) -> None:
    with pytest.raises(errors.InvalidInput, match=message):
        client.model("mirror").predict(**inputs)


def test_texts(client: Client) -> None:
    texts = ["né 😀", "", '"\n\x00']
    assert client.model("mirror").predict(text=texts)["text"] == texts
    assert client.model("mirror").predict(text=np.array(["a", "bc"]))["text"] == ["a", "bc"]


def test_files(client: Client, tmp_path: Path) -> None:
    mirror, content, path = client.model("mirror"), b"\xff\x00\r\n", tmp_path / "file"
    path.write_bytes(content)
    with path.open("rb") as file:
        for value in (content, bytearray(content), path, file):
            assert mirror.predict(file=value)["file"] == [content]
        with pytest.raises(errors.InvalidInput, match="at its end"):
            mirror.predict(file=file)
    assert mirror.predict(file=[path, b"", io.StringIO("é")])["file"] == [content, b"", "é".encode()]
    with pytest.raises(FileNotFoundError):
        mirror.predict(file=tmp_path / "absent")


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "CMYK", "F", "I"])
def test_images_lose_nothing(client: Client, mode: str) -> None:
    image = Image.radial_gradient("L").convert(mode)
    (content,) = client.model("mirror").predict(file=image)["file"]
    got = Image.open(io.BytesIO(content))
    assert (got.mode, got.tobytes()) == (mode, image.tobytes())


def test_options_do_not_collide_with_inputs(client: Client) -> None:
    first = client.model("mirror", version=1, parameters={"number": 5, "text": "5"}, timeout=60)
    outputs = first.options(parameters={"a&b": [np.int64(1), "+ %"]}).predict(self="a", timeout="b")
    assert (outputs.version, outputs["self"], outputs["timeout"]) == (1, ["a"], ["b"])
    assert json.loads(outputs["parameters"][0]) == {"number": 5, "text": "5", "a&b": [1, "+ %"]}
    assert first.parameters == {"number": 5, "text": "5"}
    assert client.model("mirror").predict().version == 2
    with pytest.raises(ValueError, match="for submit"):
        first.options(key="a").predict()
