"""Moves values in and out of tensors, a row for each call. Package tensor describes boxed rows."""

import base64
import json
import math
import struct
from typing import Any

import numpy as np

from ..outputs import Elements
from ..wire import DATATYPES, UINT32, Array
from .arrays import DTYPES, Numbers
from .files import File
from .nodes import JSON, TEXT, Layout, Mismatch, Node, Nullable, Refined
from .records import ABSENT, Field

MARK = b"\xffjetinfer"
ABSENT_ROW, NULL_ROW, NUMBERS_ROW, FILE_ROW = MARK + b"A", MARK + b"N", MARK + b"T", MARK + b"F"
NUMBERS = {name: number for number, (name, _) in DATATYPES.items()}


def core(node: Node) -> Node:
    """Returns a node without what only says more about it."""
    return core(node.inner) if isinstance(node, Nullable | Refined) else node


def describe(field: Field, is_input: bool) -> dict[str, Any]:
    """Returns a field's tensor, as a signature has it. A caller of /v2 leaves a tensor out to say null."""
    layout = field.node.layout
    return {
        "name": field.name,
        "datatype": layout.datatype,
        "shape": [-1, *(layout.dims or ())],
        "any_rank": layout.dims is None,
        "optional": not field.required or (field.node.nullable and (is_input or layout.content_type != JSON)),
        "content_type": layout.content_type,
    }


def unbox(element: bytes) -> Any:
    """Returns ABSENT, None, an array, a File, or the element itself if it is not boxed."""
    if not element.startswith(MARK):
        return element
    at = len(MARK) + 1
    try:
        if element in (ABSENT_ROW, NULL_ROW):
            return ABSENT if element == ABSENT_ROW else None
        if element.startswith(FILE_ROW):
            end = at + 1 + element[at]
            return File(element[end:], element[at + 1 : end].decode(errors="replace"))
        if element.startswith(NUMBERS_ROW):
            shape = struct.unpack_from(f"<{element[at + 1]}I", element, at + 2)
            data = bytearray(memoryview(element)[at + 2 + 4 * len(shape) :])
            return np.frombuffer(data, DATATYPES[element[at]][1]).reshape(shape)
    except (LookupError, ValueError, struct.error):
        pass  # A file may start with anything.
    return element


class Reader:
    """Gives the values of one input, with ABSENT for a row that takes the default."""

    def __init__(self, field: Field) -> None:
        self.name, self._node = field.name, field.node
        self._content_type = field.node.layout.content_type
        self._keeps_arrays = isinstance(core(field.node), Numbers)
        self._missing = None if field.required else ABSENT

    def read(self, array: Array | None, rows: int) -> list[Any]:
        if array is None:
            return [self._missing] * rows
        try:
            if array.dtype.kind != "O":
                values = list(array) if self._keeps_arrays else array.tolist()
                return values if self._node.direct else [self._node.read(value) for value in values]
            if self._node.direct and self._content_type == TEXT:
                try:
                    return [element.decode() for element in array.tolist()]
                except UnicodeDecodeError:
                    pass  # Some row is boxed, or is no text.
            return [self._row(unbox(element)) for element in array.tolist()]
        except Mismatch as failure:
            raise failure.within(self.name) from None

    def _row(self, cell: Any) -> Any:
        if cell is ABSENT:
            return self._missing
        if isinstance(cell, np.ndarray):
            return self._node.read(cell if self._keeps_arrays else cell.tolist())
        if cell is None:
            return self._node.read(None)
        file = cell if isinstance(cell, File) else File(cell)
        if self._content_type not in (TEXT, JSON):
            return self._node.read(file)
        try:
            value = file.data.decode() if self._content_type == TEXT else json.loads(file.data)
        except UnicodeDecodeError:
            raise Mismatch("it is not UTF-8 text") from None
        except (ValueError, RecursionError) as error:
            raise Mismatch(f"it must hold JSON: {error}") from None
        return self._node.read(value)


def _beyond_json(value: Any) -> Any:
    if isinstance(value, File):
        return {"b64": base64.b64encode(value.data).decode()} | ({"content_type": value.label} if value.label else {})
    return value.tolist()


def _finite(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, list):
        return [_finite(item) for item in value]
    if isinstance(value, dict):
        return {str(key): _finite(item) for key, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value


_encode = json.JSONEncoder(
    ensure_ascii=False, check_circular=False, allow_nan=False, separators=(",", ":"), default=_beyond_json
).encode


def dump(value: Any) -> str:
    """Gives the JSON of what a node has written, with null for the floats that JSON lacks."""
    try:
        return _encode(value)
    except ValueError:
        return _encode(_finite(value))


class Writer:
    """Makes one output's tensor from what its node has written for each row."""

    def __init__(self, name: str, layout: Layout) -> None:
        self.name, self._layout = name, layout
        self._dtype = DTYPES.get(layout.datatype)

    def write(self, values: list[Any]) -> Array | Elements:
        try:
            if self._dtype is not None and (array := self._stack(values)) is not None:
                return array
            parts: list[bytes] = []
            for value in values:
                element = (
                    value.encode() if type(value) is str and self._layout.content_type == TEXT else self._row(value)
                )
                parts += (UINT32.pack(len(element)), element)
            return Elements(len(values), b"".join(parts))
        except OverflowError:
            raise Mismatch("the number does not fit 64 bits", self.name) from None
        except UnicodeEncodeError:
            raise Mismatch("its text holds half of a surrogate pair", self.name) from None

    def _stack(self, values: list[Any]) -> Array | None:
        """Returns None if the rows differ."""
        kinds = set(map(type, values))
        if kinds <= {int, float, bool} or (kinds == {np.ndarray} and len({value.shape for value in values}) == 1):
            return np.array(values, self._dtype)
        return None

    def _row(self, value: Any) -> bytes:
        if value is ABSENT:
            return ABSENT_ROW
        if self._layout.content_type == JSON:
            return value.data if isinstance(value, Dumped) else dump(value).encode()
        if value is None:
            return NULL_ROW
        if isinstance(value, File):
            if value.label in ("", self._layout.content_type) and not value.data.startswith(MARK):
                return value.data
            label = value.label.encode()
            return b"".join((FILE_ROW, bytes([len(label)]), label, value.data))
        if isinstance(value, str):
            return value.encode()
        array = np.asarray(value, self._dtype)
        head = struct.pack(f"<BB{array.ndim}I", NUMBERS[self._layout.datatype], array.ndim, *array.shape)
        return b"".join((NUMBERS_ROW, head, array.tobytes()))


class Dumped:
    """JSON that has been written already."""

    def __init__(self, text: str) -> None:
        self._text = text

    @property
    def data(self) -> bytes:
        return self._text.encode()
