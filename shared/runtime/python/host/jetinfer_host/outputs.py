"""Checks what predict returned against the signature, casts it where that is safe, and encodes it."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from .window import MIN_SIZE, as_bytes
from .wire import BF16, BYTES, DATATYPES, DONE, HEADER, LAYOUTS, MAX_RANK, RESPONSE, UINT32, Array, Frame


class OutputError(Exception):
    """The model returned something that its signature does not allow."""


class Elements(NamedTuple):
    """A BYTES tensor of one dimension, as the wire has it. It goes out unchecked, whatever the output's datatype."""

    rows: int
    data: bytes


class Output:
    """One output of the signature."""

    def __init__(self, name: str, datatype: int, shape: list[int], optional: bool) -> None:
        self.name = name
        self.optional = optional
        self.shape = shape
        self.datatype = datatype
        self.datatype_name, self.dtype = DATATYPES[datatype]
        # Arrays of this dtype are sent as they are.
        self.wire_dtype = self.dtype if datatype < BYTES else None
        self.scalar_shape = (1,) * len(shape) if all(dim in (1, -1) for dim in shape) else ()
        encoded = name.encode()
        self.prefix = UINT32.pack(len(encoded)) + encoded + bytes([datatype])

    def convert(self, value: Any) -> tuple[tuple[int, ...], Array]:
        """Returns the shape of any value that casts safely, and its data in the wire's form."""
        try:
            if self.datatype == BYTES:
                array = np.array(_plain(value), dtype=object)
                data = np.frombuffer(_join_elements(array), np.uint8)
            else:
                array = _numeric_array(value)
                flat = array.reshape(-1)
                data = self._to_float(flat) if self.dtype.kind == "f" else self._to_integer(flat, value)
            if array.ndim > MAX_RANK:
                raise OutputError(f"it has {array.ndim} dimensions, and the limit is {MAX_RANK}")
        except Exception as error:
            raise OutputError(f'output "{self.name}" cannot be {self.datatype_name}: {error}') from None
        if array.size == 0:
            return self._empty_shape(array.shape), data
        return array.shape or self.scalar_shape, data

    def _empty_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """An empty list cannot show the dimensions inside it, so they come from the signature: [] fits [-1, 4]."""
        inner = self.shape[len(shape) - 1 :]
        if shape[-1] != 0 or len(inner) < 2 or -1 not in inner:
            return shape
        return (*shape[:-1], *(max(dim, 0) for dim in inner))

    def _to_float(self, array: Array) -> Array:
        with np.errstate(all="ignore"):
            data = array.astype(self.dtype)
        if self.datatype == BF16:
            data = _round_to_bfloat16(data)
            infinite = (data & 0x7FFF) == 0x7F80
        else:
            infinite = np.isinf(data)
        if infinite.any():
            sources = array[infinite].astype(np.float64)
            if (finite := sources[np.isfinite(sources)]).size:
                raise OutputError(f"{finite[0]} is out of range")
        return data

    def _to_integer(self, array: Array, value: Any) -> Array:
        if array.size == 0:
            return array.astype(self.dtype)
        if array.dtype.kind == "f":
            # numpy makes floats of a list that mixes small integers with those above 2**63.
            exact = np.array(value if isinstance(value, list | tuple) else array[:1], dtype=object).reshape(-1)
            if not all(isinstance(element, Integral) for element in exact):
                raise OutputError(f"it is {array.dtype}, which would lose its fractions; cast it in predict")
            array = exact
        low, high = (0, 1) if self.dtype.kind == "b" else (np.iinfo(self.dtype).min, np.iinfo(self.dtype).max)
        for extreme in (int(array.min()), int(array.max())):
            if not low <= extreme <= high:
                raise OutputError(f"{extreme} is outside the range {low} to {high}")
        return array.astype(self.dtype)


class Encoder:
    """Makes the frame that answers a call, or that holds one response of a stream."""

    def __init__(self, outputs: list[Output], max_size: int, streaming: bool) -> None:
        self._kind, self._verb = (RESPONSE, "yield") if streaming else (DONE, "return")
        self._outputs = outputs
        self._names = {output.name for output in outputs}
        self._listing = ", ".join(f'"{output.name}"' for output in outputs)
        self._max_size = max_size

    def frame(self, call: int, result: Any) -> Frame:
        if type(result) is not dict and not isinstance(result, Mapping):
            raise OutputError(
                f"predict must {self._verb} a dict with the keys {self._listing}, not {type(result).__name__}"
            )
        if not self._names.issuperset(result):
            unknown = next(name for name in result if name not in self._names)
            raise OutputError(
                f'predict {self._verb}ed the unknown output "{unknown}"; the signature has {self._listing}'
            )
        parts: list[Any] = [b""]
        size, count = 4, 0
        for output in self._outputs:
            data = result.get(output.name)
            if data is None:
                if output.optional:
                    continue
                raise OutputError(f'predict did not {self._verb} the output "{output.name}"')
            prefix = output.prefix
            shape: tuple[int, ...]
            if type(data) is Elements:
                prefix, shape, data = prefix[:-1] + bytes([BYTES]), (data.rows,), np.frombuffer(data.data, np.uint8)
            elif (
                type(data) is np.ndarray and data.dtype is output.wire_dtype and data.size and 0 < data.ndim <= MAX_RANK
            ):
                shape = data.shape
            else:
                shape, data = output.convert(data)
            layout = LAYOUTS[len(shape)]
            size += len(prefix) + 1 + layout.size
            padding = -size & 7
            size += padding + data.nbytes
            if size > self._max_size:
                raise OutputError(f"the outputs take {size} bytes or more; the limit is {self._max_size}")
            parts += (
                prefix,
                len(shape).to_bytes(1, "little"),
                layout.pack(*shape, data.nbytes, padding),
                bytes(padding),
                np.ascontiguousarray(data),
            )
            count += 1
        parts[0] = HEADER.pack(self._kind, call, size) + UINT32.pack(count)
        return b"".join(parts) if size < MIN_SIZE else [as_bytes(part) for part in parts]


def _plain(value: Any) -> Any:
    """Replaces what numpy would refuse or take apart: torch tensors, and buffers that stand for bytes."""
    if isinstance(value, list | tuple):
        return value if value and type(value[0]) in (int, float) else [_plain(element) for element in value]
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    if hasattr(value, "detach") and hasattr(value, "cpu"):
        value = value.detach().cpu()
        return (value.float() if str(value.dtype).endswith("bfloat16") else value).numpy()
    return value


def _numeric_array(value: Any) -> Array:
    array = np.asarray(_plain(value))
    if array.dtype.kind == "O" and array.size:
        array = np.asarray(array.tolist())
    if array.dtype.kind in "biuf":
        return array
    if array.size == 0:
        return np.empty(array.shape)
    if array.dtype.name == "bfloat16":
        return array.astype(np.float32)
    found = {"U": "text", "S": "bytes", "O": "objects that are not all numbers of 64 bits"}
    raise OutputError(f"it holds {found.get(array.dtype.kind, array.dtype)}")


def _join_elements(array: Array) -> bytes:
    parts: list[bytes | bytearray] = []
    for element in array.reshape(-1).tolist():
        if isinstance(element, str):
            element = element.encode()
        elif not isinstance(element, bytes | bytearray):
            raise OutputError(f"it holds {type(element).__name__}, where bytes or str is needed")
        parts += (UINT32.pack(len(element)), element)
    return b"".join(parts)


def _round_to_bfloat16(values: Array) -> Array:
    """Rounds float32 to the nearest bfloat16, ties to even, and returns the bits."""
    bits = values.view(np.uint32)
    rounded: Array = ((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16).astype(np.uint16)
    rounded[np.isnan(values)] = 0x7FC0
    return rounded
