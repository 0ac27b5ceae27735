"""The inputs and outputs of a call of another model, as frames. Go's codec.Values says what they mean.

Nothing here knows the callee's signature. Each value says what it is, and the parent fits it to the version that runs.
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

from .wire import BYTES, DATATYPES, HEADER, LAYOUTS, MAX_RANK, UINT32, Array, read_tensors

NUMBERS = {(dtype.kind, dtype.itemsize): number for number, (_, dtype) in DATATYPES.items() if number < BYTES}
DTYPES = dict(DATATYPES.values())
PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")


class Outputs(dict[str, Any]):
    """A model's outputs by name."""

    # The version of the model that gave them.
    version: int = 1


class File(bytes):
    """The content of a file that a model has returned."""

    content_type: str = ""


def write(kind: int, call: int, about: dict[str, Any], inputs: dict[str, Any]) -> bytes:
    """Returns the frame of a call. It shares no memory with the inputs, which the model may go on to change."""
    plain: list[str] = []
    files: dict[str, str] = {}
    tensors: list[tuple[str, int, tuple[int, ...], Any]] = []
    for name, value in inputs.items():
        try:
            if (content := _as_file(value)) is not None:
                files[name] = _filename(value)
                tensors.append((name, BYTES, (), UINT32.pack(len(content)) + content))
            elif (array := _as_array(value)) is not None and (data := _binary(array)) is not None:
                tensors.append((name, NUMBERS.get((array.dtype.kind, array.itemsize), BYTES), array.shape, data))
            else:
                plain.append(f"{_dump(name)}:{_dump(value)}")
        except (TypeError, RecursionError) as error:
            raise TypeError(f'input "{name}" of model "{about["model"]}": {error}') from None
    parts: list[Any] = [b""]
    for text in (_dump({**about, "files": files}).encode(), f"{{{','.join(plain)}}}".encode()):
        parts += (UINT32.pack(len(text)), text)
    parts.append(UINT32.pack(len(tensors)))
    size = sum(map(len, parts))
    for name, datatype, shape, data in tensors:
        head, layout = (
            UINT32.pack(len(name.encode())) + name.encode() + bytes([datatype, len(shape)]),
            LAYOUTS[len(shape)],
        )
        size += len(head) + layout.size
        padding = -size & 7
        parts += (head, layout.pack(*shape, len(data), padding), bytes(padding), data)
        size += padding + len(data)
    parts[0] = HEADER.pack(kind, call, size)
    return b"".join(parts)


def _binary(array: Array) -> Any:
    """Returns the data of an array of numbers or of bytes. Any other is left to JSON."""
    if array.ndim > MAX_RANK:
        raise TypeError(f"it has {array.ndim} dimensions, and the limit is {MAX_RANK}")
    number = NUMBERS.get((array.dtype.kind, array.itemsize))
    if number is not None and array.ndim > 0:
        return np.ascontiguousarray(array, DATATYPES[number][1]).reshape(-1).view(np.uint8)
    if array.dtype.kind == "O" and array.size and all(isinstance(each, bytes) for each in array.flat):
        return b"".join(part for each in array.flat for part in (UINT32.pack(len(each)), each))
    return None


def _as_array(value: Any) -> Array | None:
    """Returns the array that a value is: numpy's, another library's, or a list of equal ones."""
    if isinstance(value, list | tuple):
        alike = all(type(row) is np.ndarray for row in value) and len({(row.shape, row.dtype) for row in value}) == 1
        return np.stack(value) if alike else None
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError("a masked array would lose its mask; send its filled()")
    if hasattr(value, "detach") and hasattr(value, "cpu"):
        value = value.detach().cpu()
        value = value.float() if str(value.dtype).endswith("bfloat16") else value
    if not hasattr(value, "__array__"):
        return None
    array = np.asarray(value)
    if array.dtype.name == "bfloat16":
        return array.astype(np.float32)
    if array.dtype.kind not in "OSUT" and (array.dtype.kind, array.itemsize) not in NUMBERS:
        raise TypeError(f"an array of {array.dtype} cannot be sent; convert it to numbers or text")
    return array


def _as_file(value: Any) -> bytes | None:
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, os.PathLike):
        return Path(value).read_bytes()
    pillow = sys.modules.get("PIL.Image")
    if pillow is not None and isinstance(value, pillow.Image):
        # Both formats are lossless. The image goes no further than the mesh, so it is not worth compressing.
        file = io.BytesIO()
        value.save(file, "PNG" if value.mode in PNG_MODES else "TIFF", compress_level=0, exif=value.getexif())
        return file.getvalue()
    return value.read() if isinstance(value, io.BufferedIOBase | io.RawIOBase) else None


def _filename(value: Any) -> str:
    return Path(value).name if isinstance(value, os.PathLike) else ""


def _plain(value: Any) -> Any:
    """Replaces a value that JSON does not have."""
    if (content := _as_file(value)) is not None:
        return {"b64": base64.b64encode(content).decode()}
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


_dump = json.JSONEncoder(default=_plain, separators=(",", ":")).encode


def read(frame: bytearray) -> Outputs:
    """Reads an answer, or one response of a stream."""
    middle = HEADER.size + 4 + UINT32.unpack_from(frame, HEADER.size)[0]
    end = middle + 4 + UINT32.unpack_from(frame, middle)[0]
    about = json.loads(frame[HEADER.size + 4 : middle])
    outputs = Outputs({name: _revive(value) for name, value in json.loads(frame[middle + 4 : end]).items()})
    outputs.version = about["version"]
    outputs.update(read_tensors(frame, end))
    for name, content_type in about.get("files", {}).items():
        outputs[name] = _file(outputs[name].item(), content_type)
    return outputs


def _file(content: bytes, content_type: str) -> File:
    file = File(content)
    file.content_type = content_type
    return file


def _revive(value: Any) -> Any:
    """Restores the files and arrays that lie within lists and dicts."""
    if type(value) is list:
        return [_revive(each) for each in value] if {list, dict} & set(map(type, value)) else value
    if type(value) is not dict:
        return value
    try:
        if type(value.get("b64")) is str and value.keys() <= {"b64", "content_type", "filename"}:
            return _file(base64.b64decode(value["b64"], validate=True), value.get("content_type", ""))
        if value.keys() == {"datatype", "shape", "b64"}:
            data = bytearray(base64.b64decode(value["b64"], validate=True))
            return np.frombuffer(data, DTYPES[value["datatype"]]).reshape(value["shape"])
    except (ValueError, LookupError, TypeError):
        pass  # It is a dict of the model's own that only has these keys.
    return {key: _revive(each) for key, each in value.items()}
