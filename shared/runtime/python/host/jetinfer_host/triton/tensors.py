"""Triton's Tensor, and lists of them in frames."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..window import MIN_SIZE, as_bytes
from ..wire import BF16, BYTES, DATATYPES, HEADER, LAYOUTS, MAX_RANK, UINT32, Array, Frame, read_elements
from .errors import TritonModelException, as_text

# Triton numbers its datatypes as the mesh does.
NUMBERS = {dtype: number for number, (_, dtype) in DATATYPES.items() if number <= BYTES}
DTYPES = {**{number: dtype for dtype, number in NUMBERS.items()}, BF16: np.dtype("uint16")}
BY_NAME = {"TYPE_STRING" if number == BYTES else f"TYPE_{name}": number for number, (name, _) in DATATYPES.items()}


class Tensor:
    """A named, contiguous array in main memory. One of BF16 holds the bits of its elements."""

    __slots__ = ("_array", "_datatype", "_name")

    def __init__(self, name: str, array: Array) -> None:
        if type(name) is not str:
            name = as_text(name, "a tensor's name")
        if not isinstance(array, np.ndarray):
            raise TypeError(f'tensor "{name}" needs a numpy array, not {type(array).__name__}')
        datatype = NUMBERS.get(array.dtype) or (BYTES if array.dtype.kind == "S" else 0)
        if not datatype:
            hint = "; for text, use dtype=object" if array.dtype.kind == "U" else ""
            raise TritonModelException(f'tensor "{name}" has the dtype {array.dtype}, which is not supported{hint}')
        if not name or array.ndim > MAX_RANK:
            raise TritonModelException(f"a tensor needs a name, and at most {MAX_RANK} dimensions")
        # Triton copies these now, so a model may fill the same array again for the next request of its list.
        if datatype == BYTES or not array.flags.c_contiguous:
            array = array.copy()
        self._name, self._array, self._datatype = name, array, datatype

    def __repr__(self) -> str:
        return f"Tensor({self._name!r}, {DATATYPES[self._datatype][0]} {self.shape()})"

    def name(self) -> str:
        return self._name

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def triton_dtype(self) -> int:
        return self._datatype

    def is_cpu(self) -> bool:
        return True

    def as_numpy(self) -> Array:
        if self._datatype == BF16:
            raise TritonModelException(f'tensor "{self._name}" is BF16, which numpy does not have; use to_dlpack')
        return self._array

    def to_dlpack(self) -> object:
        from . import dlpack

        if self._datatype == BYTES:
            raise TritonModelException(f'tensor "{self._name}" is BYTES, which DLPack does not have; use as_numpy')
        return dlpack.export(self._array, self._datatype == BF16)

    def __dlpack__(self, stream: object = None, **_options: object) -> object:
        return self.to_dlpack()

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0

    @staticmethod
    def from_dlpack(name: str, source: Any) -> "Tensor":
        from . import dlpack

        array, bfloat = dlpack.adopt(source)
        if not array.flags.c_contiguous:
            raise TritonModelException(f'tensor "{name}" is not contiguous, which from_dlpack needs')
        tensor = Tensor(name, array)
        if bfloat:
            tensor._datatype = BF16
        return tensor


def make(name: str, datatype: int, array: Array) -> Tensor:
    """Is Tensor for what is known to be right."""
    tensor = object.__new__(Tensor)
    tensor._name, tensor._array, tensor._datatype = name, array, datatype
    return tensor


def zeros(name: str, datatype: int, shape: Iterable[int]) -> Tensor:
    return make(name, datatype, np.full(tuple(shape), b"" if datatype == BYTES else 0, DTYPES[datatype]))


def from_bytes(name: str, datatype: int, shape: Iterable[int], data: bytes) -> Tensor:
    """Reads the start of a file in Triton's raw form."""
    flat = read_elements(data) if datatype == BYTES else np.frombuffer(data, DTYPES[datatype]).copy()
    shape = tuple(shape)
    return make(name, datatype, flat[: int(np.prod(shape))].reshape(shape))


def copied(tensor: Tensor, name: str = "") -> Tensor:
    return make(name or tensor._name, tensor._datatype, tensor._array.copy())


def join_elements(array: Array) -> bytes:
    """As in Triton, an element that is not bytes is sent as its text."""
    parts: list[bytes] = []
    for element in array.reshape(-1).tolist():
        data = element if isinstance(element, bytes) else str(element).encode()
        parts += (UINT32.pack(len(data)), data)
    return b"".join(parts)


def read(frame: bytearray, at: int) -> list[Tensor]:
    """Is wire.read_tensors for tensors whose names may repeat."""
    tensors = []
    count, at = UINT32.unpack_from(frame, at)[0], at + 4
    for _ in range(count):
        end = at + 4 + UINT32.unpack_from(frame, at)[0]
        name, datatype, layout = frame[at + 4 : end].decode(), frame[end], LAYOUTS[frame[end + 1]]
        *shape, size, padding = layout.unpack_from(frame, end + 2)
        start = end + 2 + layout.size + padding
        at = start + size
        if datatype == BYTES:
            array = read_elements(bytes(memoryview(frame)[start:at])).reshape(shape)
        else:
            array = np.ndarray(shape, DTYPES[datatype], frame, start)
        tensors.append(make(name, datatype, array))
    return tensors


@functools.lru_cache(256)
def _describe(name: str, datatype: int, shape: tuple[int, ...], length: int, at: int) -> bytes:
    """Returns what comes before a tensor's data. It starts so far past a multiple of 8, and ends at one."""
    text, layout = name.encode(), LAYOUTS[len(shape)]
    start = UINT32.pack(len(text)) + text + bytes((datatype, len(shape)))
    padding = -(at + len(start) + layout.size) & 7
    return start + layout.pack(*shape, length, padding) + bytes(padding)


def write(kind: int, call: int, tensors: list[Tensor], head: bytes = b"") -> Frame:
    """Returns a frame whose body is head and the tensors. A large one is in pieces that share their memory."""
    parts: list[Any] = [b"", head, UINT32.pack(len(tensors))]
    size = len(head) + 4
    for tensor in tensors:
        array = tensor._array
        data: Any = join_elements(array) if tensor._datatype == BYTES else array
        length = len(data) if tensor._datatype == BYTES else array.nbytes
        described = _describe(tensor._name, tensor._datatype, array.shape, length, size & 7)
        size += len(described) + length
        parts += (described, data if length else b"")
    parts[0] = HEADER.pack(kind, call, size)
    return b"".join(parts) if size < MIN_SIZE else [as_bytes(part) for part in parts]


def whole(frame: Frame) -> bytes:
    """Returns a frame that may wait while the model changes its arrays."""
    return frame if isinstance(frame, bytes) else b"".join(frame)
