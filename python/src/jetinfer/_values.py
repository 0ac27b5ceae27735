"""Python values to the JSON of a Predict request, and back from an answer that was asked for with ?exact=true.

Nothing here knows a model's signature. Each value says what it is, and the gateway fits it to the version that runs.
"""

import base64
import dataclasses
import datetime
import decimal
import enum
import io
import json
import os
import sys
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import Error, InvalidInput

_DTYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype("?"),
    **{f"UINT{8 * size}": np.dtype(f"<u{size}") for size in (1, 2, 4, 8)},
    **{f"INT{8 * size}": np.dtype(f"<i{size}") for size in (1, 2, 4, 8)},
    **{f"FP{8 * size}": np.dtype(f"<f{size}") for size in (2, 4, 8)},
}
_DATATYPES = {(dtype.kind, dtype.itemsize): name for name, dtype in _DTYPES.items()}
_PNG_MODES = {"1", "L", "LA", "P", "RGB", "RGBA", "I;16"}


class Outputs(dict[str, Any]):
    """A model's outputs by name."""

    # The version of the model that gave them.
    version: int = 1


class File(bytes):
    """The content of a file that a model has returned."""

    # Empty if the gateway did not say.
    content_type: str = ""


def encode(inputs: Mapping[str, Any]) -> bytes:
    """Returns the body of a request. Files are read now, so the body can be sent again."""
    parts = [b"{"]
    for name, value in inputs.items():
        try:
            parts += (b"," if len(parts) > 1 else b"", dumps(name).encode(), b":", *_encode_value(value))
        except (TypeError, ValueError, RecursionError) as error:
            raise InvalidInput(f'input "{name}": {error}') from None
    return b"".join([*parts, b"}"])


def dumps(value: Any, *, allow_nan: bool = True) -> str:
    return json.dumps(value, default=_plain, allow_nan=allow_nan, ensure_ascii=False, separators=(",", ":"))


def _encode_value(value: Any) -> tuple[bytes, ...]:
    """Arrays and files can be large, so their base64 does not pass through the JSON encoder."""
    array = _as_array(value)
    if array is not None and array.ndim > 0 and (datatype := _DATATYPES.get((array.dtype.kind, array.itemsize))):
        data = np.ascontiguousarray(array, _DTYPES[datatype]).reshape(-1).view(np.uint8)
        head = f'{{"datatype":"{datatype}","shape":{list(array.shape)},"b64":"'
        return head.encode(), base64.b64encode(data.data), b'"}'
    content = _as_file(value)
    if isinstance(content, bytes):
        head = dumps({**_labels(value), "b64": ""}).removesuffix('"}')
        return head.encode(), base64.b64encode(content), b'"}'
    return (dumps(value if content is None else content).encode(),)


def _as_array(value: Any) -> NDArray[Any] | None:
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
    if array.dtype.kind not in "OSUT" and (array.dtype.kind, array.itemsize) not in _DATATYPES:
        raise TypeError(f"an array of {array.dtype} cannot be sent; convert it to numbers or text")
    return array


def _as_file(value: Any) -> bytes | str | None:
    """Returns the content of a value that stands for a file. One that was opened as text gives text."""
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, os.PathLike):
        return Path(value).read_bytes()
    if _is_image(value):
        # Both formats are lossless. The file that the image came from will not do, since it may have been drawn on.
        file = io.BytesIO()
        value.save(file, "PNG" if value.mode in _PNG_MODES else "TIFF", compress_level=1, exif=value.getexif())
        return file.getvalue()
    if not callable(getattr(value, "read", None)):
        return None
    content: bytes | str = value.read()
    if not content and isinstance(value, io.IOBase) and value.seekable() and value.tell() > 0:
        raise ValueError("the file is at its end; call seek(0) on it, or pass its Path")
    return content


def _labels(file: Any) -> dict[str, str]:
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


def _plain(value: Any) -> Any:
    """Replaces a value that JSON does not have."""
    if (content := _as_file(value)) is not None:
        return content if isinstance(content, str) else {**_labels(value), "b64": base64.b64encode(content).decode()}
    if (array := _as_array(value)) is not None:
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


def decode(body: bytes) -> Outputs:
    """Reads an answer, or one event of a stream."""
    try:
        answer = json.loads(body, object_hook=revive)
        outputs = Outputs(answer["outputs"])
        outputs.version = answer["version"]
    except (ValueError, LookupError, TypeError):
        raise Error(f"this is not the answer of a jetinfer gateway: {body[:200]!r}") from None
    return outputs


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
    return np.frombuffer(data, _DTYPES[datatype])
