"""What is known about a model's columns, and how their values are handed to it."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd

NUMBER, FLOAT32, INTEGER, BOOL, TEXT = "FP64", "FP32", "INT64", "BOOL", "BYTES"
# A column that several steps read has the last of their types. A scaler, for one, takes any of these.
SPECIFIC = ("", NUMBER, FLOAT32, INTEGER, BOOL, TEXT)
# A float holds the whole numbers up to this one.
EXACT = 2**53
DIGITS = {"true": "1", "True": "1", "TRUE": "1", "false": "0", "False": "0", "FALSE": "0"}


@dataclasses.dataclass(eq=False)
class Column:
    name: str
    # As the signature has it. It is empty until something tells.
    datatype: str = ""
    # A column that the model drops is no input, and is filled with NaN.
    used: bool = False
    optional: bool = False
    # Its type is from model.yaml or a signature.
    declared: bool = False
    # A value that the model is known to take.
    example: Any = None
    # The model takes Python objects, among which `missing` stands for a missing value.
    objects: bool = False
    missing: Any = np.nan
    # The model takes this dtype, such as int32, in rows that have a value.
    dtype: str = ""
    # The model takes a pandas categorical with these categories. If it is closed, any other value is an error.
    categories: Any = None
    closed: bool = False
    # The model wants a categorical, but has not saved which. This says why.
    lost: str = ""
    # The library refuses a missing value with an error that does not blame the caller.
    required: bool = False
    # Its whole numbers are too large for the floats that the host makes, so callers send their digits as text.
    large: bool = False
    # Tells whether the model knows true and false as the texts "1" and "0".
    knows_digits: Callable[[], bool] | None = None

    def learn(self, datatype: str) -> None:
        self.used, self.datatype = True, max(self.datatype, datatype, key=SPECIFIC.index)

    def learn_values(self, values: Any) -> None:
        """Takes the type from the categories that an encoder has seen."""
        present = [value for value in values if not pd.isna(value)]
        self.learn(datatype_of(present))
        self.objects |= values.dtype == object
        self.large |= self.datatype == INTEGER and any(abs(int(value)) > EXACT for value in present)
        if present:
            self.example = plain(present[0])
        # To an encoder, None and NaN are two categories.
        if [value for value in values if pd.isna(value) and value is not pd.NA] == [None]:
            self.missing = None

    def learn_categories(self, categories: Any, closed: bool = False) -> None:
        self.categories, self.closed, self.lost = pd.Index(categories), closed, ""
        self.learn_values(np.asarray(categories, None if isinstance(categories, np.ndarray) else object))

    def sent_type(self) -> str:
        return TEXT if self.large else self.datatype

    def sample(self) -> Any:
        if self.large:
            return str(self.example)
        return {TEXT: "text", BOOL: True}.get(self.datatype, 1) if self.example is None else self.example

    def needs_conversion(self) -> bool:
        if self.categories is not None or self.dtype or self.required or self.large or not self.used:
            return True
        return self.missing is None if self.datatype == TEXT else self.objects

    def convert(self, values: Any) -> Any:
        """Turns a column as the host gives it, of floats or of text with NaN, into what the model was fitted on."""
        if not self.needs_conversion():
            return values
        absent = values.isna().to_numpy()
        if self.required and absent.any():
            raise ValueError(f'input "{self.name}" is missing a value, which this model does not allow')
        if self.knows_digits and values.isin(DIGITS).any() and self.knows_digits():
            values = values.map(lambda value: DIGITS.get(value, value))
        if self.large and not absent.any() and not self.objects and self.categories is None:
            return pd.Series([int(value) for value in values], values.index)
        if self.objects or self.large or self.categories is not None:
            kind = bool if self.datatype == BOOL else int if "INT" in self.datatype else None
            cells = [
                self.missing if gap else kind(value) if kind else value
                for value, gap in zip(values.tolist(), absent, strict=True)
            ]
            values = pd.Series(cells, values.index, dtype=object)
        if self.categories is not None:
            codes = self.categories.astype(object).get_indexer(values)
            if self.closed and (unknown := (codes < 0) & ~absent).any():
                value = values[unknown].iloc[0]
                raise ValueError(f'input "{self.name}": {value!r} is not a category that the model was trained on')
            return pd.Series(pd.Categorical.from_codes(codes, self.categories), values.index)
        if self.dtype == "datetime":
            return pd.to_datetime(values, format="ISO8601")
        return values.astype(self.dtype) if self.dtype and not self.objects and not absent.any() else values


def datatype_of(values: Iterable[Any]) -> str:
    """Returns the type that all the values have, or nothing."""
    found = {_datatype(value) for value in values}
    return NUMBER if found == {NUMBER, INTEGER} else found.pop() if len(found) == 1 else ""


def _datatype(value: Any) -> str:
    kinds: dict[Any, str] = {
        str: TEXT,
        bool | np.bool_: BOOL,
        int | np.integer: INTEGER,
        np.float32: FLOAT32,
        float | np.floating: NUMBER,
    }
    return next((datatype for kind, datatype in kinds.items() if isinstance(value, kind)), "")


def plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def as_codes(data: Any) -> Any:
    """Gives a booster its numbers, with each category's code in place of its value."""
    if isinstance(data, np.ndarray):
        return data
    array = np.empty(data.shape)
    for place, (_, values) in enumerate(data.items()):
        if isinstance(values.dtype, pd.CategoricalDtype):
            codes = values.array.codes
            array[:, place] = np.where(codes < 0, np.nan, codes)
        else:
            array[:, place] = values.to_numpy()
    return array
