"""What model.yaml declares for a typed model: the columns of a table, and outputs in place of a hint."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..wire import Array
from . import files, nodes
from .arrays import DTYPES, Numbers
from .columns import Reader, unbox
from .hints import HintError
from .nodes import Mismatch, Node
from .records import ABSENT, Anything, Field, loaded

# A tensor of a signature, with the keys that columns.describe gives.
Info = dict[str, Any]
# A float64 holds every whole number up to this one.
EXACT = 2**53


def declared_field(info: Info) -> Field:
    node = _node(info)
    optional = info.get("optional", False)
    return Field(info["name"], nodes.Nullable(node) if optional else node, required=not optional)


def _node(info: Info) -> Node:
    content_type, dims = info.get("content_type", ""), tuple(info["shape"][1:])
    if info["datatype"] in DTYPES:
        return Numbers(DTYPES[info["datatype"]], None if info.get("any_rank") else dims)
    if info["datatype"] != "BYTES" or dims:
        raise HintError(f'"{info["name"]}" in model.yaml must be numbers other than BF16, or BYTES of shape [-1]')
    if content_type == nodes.JSON:
        return Anything()
    return nodes.Text() if content_type in ("", "text/plain", nodes.TEXT) else files.Binary(content_type)


def declared_rows(result: Any, names: list[str]) -> Any:
    """Takes apart what predict_batch gave by columns. Anything else is by rows already."""
    if isinstance(result, loaded("pandas", "DataFrame")):
        result = {name: result[name] for name in result.columns}
    if not isinstance(result, Mapping):
        return result
    columns = {name: nodes.sequence(column) for name, column in result.items() if name in names}
    if len({len(column) for column in columns.values()}) != 1:
        raise Mismatch(f"expected columns of one length, named {', '.join(names)}")
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


class Table:
    """Makes a DataFrame whose dtypes follow from the declaration alone.

    Any column may have a missing value, and only floats and objects hold NaN. So text is of dtype object, and integers
    and bools are float64 in every batch, including those where nothing is missing.
    """

    def __init__(self, fields: list[Field]) -> None:
        import pandas

        self._pandas = pandas
        self._columns: list[tuple[str, Reader | None, Any]] = []
        for field in fields:
            layout = field.node.layout
            if layout.dims != () or layout.content_type not in ("", nodes.TEXT):
                raise HintError(f'the column "{field.name}" must hold one number or text for each row: shape [-1]')
            dtype = DTYPES.get(layout.datatype)
            text = Reader(Field(field.name, nodes.Nullable(nodes.Text()))) if dtype is None else None
            self._columns.append((field.name, text, dtype if dtype is not None and dtype.kind == "f" else np.float64))

    def frame(self, inputs: dict[str, Array], rows: int) -> Any:
        columns = {}
        for name, text, dtype in self._columns:
            array = inputs.get(name)
            if text:
                # Left to itself, pandas 3 takes a column for str unless all of it is missing.
                values = [np.nan if value is None else value for value in text.read(array, rows)]
                columns[name] = self._pandas.Series(values, dtype=object)
            else:
                columns[name] = np.full(rows, np.nan, dtype) if array is None else _numbers(name, array, dtype)
        return self._pandas.DataFrame(columns, copy=False)


def _numbers(name: str, array: Array, dtype: Any) -> Array:
    if array.dtype.kind == "O":
        cells = map(unbox, array.tolist())
        values = [np.nan if cell is None or cell is ABSENT else cell.item() for cell in cells]
        inexact = any(type(value) is int and abs(value) > EXACT for value in values)
        array = np.array(values, dtype)
    else:
        inexact = array.dtype.kind in "iu" and max(int(array.max()), -int(array.min())) > EXACT
    if inexact:
        raise Mismatch("a whole number beyond 2**53 would be rounded; declare the column as text (BYTES)", name)
    return array.astype(dtype, copy=False)
