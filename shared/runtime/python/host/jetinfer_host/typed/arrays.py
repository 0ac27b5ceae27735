"""The nodes for numpy arrays and lists of numbers."""

from typing import Any

import numpy as np

from ..wire import BYTES, DATATYPES, MAX_RANK, Array
from .nodes import Items, Layout, Mismatch, Node, Scalar, Schema, expected

# The protocol's name for each dtype that an array may have, and the reverse.
NAMES = {dtype: name for number, (name, dtype) in DATATYPES.items() if number < BYTES}
DTYPES = {name: dtype for dtype, name in NAMES.items()}


def to_array(value: Any, dtype: np.dtype[Any]) -> Array:
    """Casts numbers, unless that would lose more than a float's precision."""
    if hasattr(value, "detach") and hasattr(value, "cpu"):
        value = value.detach().cpu()
        value = (value.float() if str(value.dtype).endswith("bfloat16") else value).numpy()
    try:
        array = np.asarray(value)
        if array.dtype.kind == "O" and array.ndim:
            array = np.asarray(array.tolist())
    except (ValueError, TypeError, RuntimeError):
        raise Mismatch("expected an array of numbers whose rows have one length") from None
    if array.dtype == dtype:
        return array
    if array.dtype.kind not in "biuf" and array.size:
        raise expected("numbers", next(iter(array.flat[:1].tolist())))
    with np.errstate(all="ignore"):
        cast = array.astype(dtype)
        lost = np.isinf(cast) & np.isfinite(array) if dtype.kind == "f" and array.size else cast != array
    if lost.any():
        raise Mismatch(f"{array[lost].flat[0]} does not fit {dtype}")
    return cast


class Numbers(Node):
    """A numpy array. dims has -1 for any size, and is None for any rank."""

    def __init__(self, dtype: np.dtype[Any], dims: tuple[int, ...] | None) -> None:
        self.dtype, self.dims = dtype, dims
        self.layout = Layout(NAMES[dtype], dims)

    def schema(self) -> Schema:
        if self.dims is None:
            return {"type": "array", "format": "tensor"}
        schema: Schema = {"type": {"b": "boolean", "f": "number"}.get(self.dtype.kind, "integer")}
        for size in reversed(self.dims):
            schema = {"type": "array", "items": schema} | ({} if size < 0 else {"minItems": size, "maxItems": size})
        return schema | {"format": "tensor"} if self.dims else schema

    def read(self, value: Any) -> Array:
        array, dims = to_array(value, self.dtype), self.dims
        if dims is None and array.ndim >= MAX_RANK:
            raise Mismatch(f"it has {array.ndim} dimensions, and the limit is {MAX_RANK - 1}")
        if dims is None or array.shape == dims:
            return array
        if array.ndim < len(dims) and array.shape[-1:] == (0,):
            # An empty list does not show the sizes of the rows that it lacks.
            array = array.reshape(*array.shape, *(max(size, 0) for size in dims[array.ndim :]))
        if array.ndim != len(dims) or any(size not in (-1, got) for size, got in zip(dims, array.shape, strict=True)):
            raise Mismatch(f"expected the shape {list(dims)}, found {list(array.shape)}")
        return array

    def write(self, value: Any) -> Array:
        # The model may fill the same buffer for its next row, before this one is sent.
        return self.read(value).copy()


class NumberList(Items):
    """A list of int, float or bool, which a tensor holds as numbers."""

    def __init__(self, item: Node, container: type) -> None:
        super().__init__(item, container)
        self.layout = Layout(item.layout.datatype, (-1,))
        self.direct = item.direct and container is list
        self._numbers = Numbers(DTYPES[item.layout.datatype], (-1,))

    def write(self, value: Any) -> Any:
        if isinstance(self.item, Scalar):
            try:
                return self._numbers.write(value)
            except Mismatch:
                pass  # The slow way names the item.
        return self._numbers.read(super().write(value))
