"""Exchanges arrays in main memory by DLPack. numpy does the work, but has no bfloat16, which it holds as uint16."""

import ctypes
from typing import Any

import numpy as np

from ..wire import Array
from .errors import TritonModelException, unsupported

# The CPU's memory, and the part of it that CUDA or ROCm has pinned.
MAIN_MEMORY = (1, 3, 11)
UINT, BFLOAT = 1, 4

_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Head(ctypes.Structure):
    """The start of a DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
    )


class _Holder:
    """numpy takes no bare capsule."""

    def __init__(self, capsule: object) -> None:
        self._capsule = capsule

    def __dlpack__(self, **_options: object) -> object:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0


def _head(capsule: object) -> _Head:
    try:
        return _Head.from_address(_pointer(capsule, b"dltensor"))
    except ValueError:
        raise TritonModelException("from_dlpack needs an unused DLPack capsule, or an object with __dlpack__") from None


def export(array: Array, bfloat: bool) -> object:
    capsule = (array if array.flags.writeable else array.copy()).__dlpack__()
    if bfloat:
        _head(capsule).code = BFLOAT
    return capsule


def adopt(source: Any) -> tuple[Array, bool]:
    """Returns an array in the source's memory, and whether its elements are the bits of bfloat16."""
    if isinstance(source, np.ndarray):
        return source, False
    capsule = source.__dlpack__() if hasattr(source, "__dlpack__") else source
    head = _head(capsule)
    if head.device_type not in MAIN_MEMORY:
        raise unsupported("GPU tensors in Tensor.from_dlpack", "copy the tensor to main memory first, as with .cpu()")
    bfloat = head.code == BFLOAT
    if bfloat:
        head.code = UINT
    holder: Any = _Holder(capsule)
    return np.from_dlpack(holder), bfloat
