"""Which Python values a call of a model takes and gives, for context.model and for the client in python/ alike.

Nothing here knows a model's signature. Each value says what it is, and Go fits it to the version that runs.

The client's _plain.py is a link to this file, which must therefore import nothing of the host's. A model may use a
client of another release than its host, so the client cannot import it from here.
"""

import base64
import dataclasses
import datetime
import decimal
import enum
import io
import os
import sys
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

DTYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype("?"),
    **{f"UINT{8 * size}": np.dtype(f"<u{size}") for size in (1, 2, 4, 8)},
    **{f"INT{8 * size}": np.dtype(f"<i{size}") for size in (1, 2, 4, 8)},
    **{f"FP{8 * size}": np.dtype(f"<f{size}") for size in (2, 4, 8)},
}
DATATYPES = {(dtype.kind, dtype.itemsize): name for name, dtype in DTYPES.items()}
_PNG_MODES = {"1", "L", "LA", "P", "RGB", "RGBA", "I;16"}


class Outputs(dict[str, Any]):
    """A model's outputs by name."""

    # The version of the model that gave them.
    version: int = 1


class File(bytes):
    """The content of a file that a model has returned."""

    # Empty if it is not known.
    content_type: str = ""


def as_array(value: Any) -> NDArray[Any] | None:
    """Returns the array that a value is: numpy's, another library's, or a list of equal ones."""
    if isinstance(value, list | tuple):
        if not value or not all(type(row) is np.ndarray for row in value):
            return None
        return np.stack(value) if len({(row.shape, row.dtype) for row in value}) == 1 else None
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError("a masked array would lose its mask; send its filled()")
    if hasattr(value, "detach") and hasattr(value, "cpu"):
        value = value.detach().cpu()
        value = value.float() if str(value.dtype).endswith("bfloat16") else value
    if not hasattr(value, "__array__") or _is_image(value):
        return None
    array = np.asarray(value)
    if array.dtype.name == "bfloat16":
        return array.astype(np.float32)
    if array.dtype.kind not in "OSUT" and (array.dtype.kind, array.itemsize) not in DATATYPES:
        raise TypeError(f"an array of {array.dtype} cannot be sent; convert it to numbers or text")
    return array


def as_file(value: Any, compress_level: int = 1) -> bytes | str | None:
    """Returns the content of a value that stands for a file. One that was opened as text gives text."""
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, os.PathLike):
        return Path(value).read_bytes()
    if _is_image(value):
        # Both formats are lossless. The file that the image came from will not do, since it may have been drawn on.
        file = io.BytesIO()
        kind = "PNG" if value.mode in _PNG_MODES else "TIFF"
        value.save(file, kind, compress_level=compress_level, exif=value.getexif())
        return file.getvalue()
    if not callable(getattr(value, "read", None)):
        return None
    content: bytes | str = value.read()
    if not content and isinstance(value, io.IOBase) and value.seekable() and value.tell() > 0:
        raise ValueError("the file is at its end; call seek(0) on it, or pass its Path")
    return content


def labels(file: Any) -> dict[str, str]:
    """A model that takes a Path gets one with the right suffix from these."""
    if isinstance(file, File) and file.content_type:
        return {"content_type": file.content_type}
    path = file if isinstance(file, os.PathLike) else getattr(file, "name", None)
    if not isinstance(path, str | os.PathLike):
        return {}
    return {"filename": Path(path).name.encode(errors="replace").decode()}


def _is_image(value: Any) -> bool:
    pillow = sys.modules.get("PIL.Image")
    return pillow is not None and isinstance(value, pillow.Image)


def for_json(value: Any) -> Any:
    """Replaces a value that JSON does not have."""
    if (content := as_file(value)) is not None:
        return content if isinstance(content, str) else {**labels(value), "b64": base64.b64encode(content).decode()}
    if (array := as_array(value)) is not None:
        return array.tolist()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(value, "model_dump"):
        return value.model_dump(by_alias=True)
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, set | frozenset):
        return list(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, uuid.UUID | decimal.Decimal) or type(value).__module__ == "pydantic.networks":
        return str(value)
    raise TypeError(f"a value of type {type(value).__name__} cannot be sent")


def read_outputs(values: dict[str, Any]) -> Outputs:
    """The object itself is never a file, even if its one output is named b64."""
    return Outputs({name: _revive(value) for name, value in values.items()})


def _revive(value: Any) -> Any:
    """Restores the files and arrays that lie within lists and dicts."""
    if type(value) is list:
        return [_revive(each) for each in value] if {list, dict} & set(map(type, value)) else value
    return revive({key: _revive(each) for key, each in value.items()}) if type(value) is dict else value


def revive(value: dict[str, Any]) -> Any:
    """Turns the JSON of a file or a packed array into that, and leaves any other object."""
    if type(value.get("b64")) is not str:
        return value
    try:
        if value.keys() <= {"b64", "content_type", "filename"}:
            file = File(base64.b64decode(value["b64"], validate=True))
            file.content_type = value.get("content_type", "")
            return file
        if value.keys() == {"datatype", "shape", "b64"}:
            return _unpack(value["datatype"], bytearray(base64.b64decode(value["b64"]))).reshape(value["shape"])
    except (ValueError, LookupError, TypeError):
        pass  # It is a dict of the model's own that only has these keys.
    return value


def _unpack(datatype: str, data: bytearray) -> NDArray[Any]:
    if datatype == "BF16":  # numpy lacks it, and it is the upper half of a float32.
        return (np.frombuffer(data, "<u2").astype(np.uint32) << 16).view(np.float32)
    return np.frombuffer(data, DTYPES[datatype])
