"""Settles a model's inputs, from what it saved and what model.yaml declares, and feeds it rows."""

import dataclasses
import difflib
import json
import warnings
from typing import Any

import numpy as np
import pandas as pd

from jetinfer_host.loading import ContractError
from jetinfer_host.typed.arrays import DTYPES

from .boosters import Results, Saved, Unplaced
from .columns import BOOL, INTEGER, NUMBER, TEXT, Column
from .flows import Info, PyFunc, read_signature

UNNAMED = "x"
TYPES = "BYTES is text, FP64 a number, INT64 a whole number and BOOL true or false"
EXAMPLE = "inputs: [{name: age, datatype: FP64}, {name: city, datatype: BYTES}]"


class Plan:
    """form is what the model gets: "frame", "array" of the columns, "texts" of the one column, or x as a "tensor"."""

    def __init__(self, model: Saved, settings: dict[str, Any]) -> None:
        self.model, self._file = model, settings["file"]
        self._categories: dict[str, list[Any]] = settings["categories"] or {}
        self.tensor: Info = {}
        self.failure, self._converts = "", True
        declared: list[Info] = settings["inputs"] or []
        noted: list[Info] = read_signature(settings["signature"]) or settings["metadata"] or []
        self.form, names = self._choose_form(declared, noted, whole=bool(settings["signature"]))
        self.columns = [Column(name) for name in names]
        self._by_name = {self._key(column.name): column for column in self.columns}
        hints = self._trace()
        if self.form == "tensor":
            self._settle_tensor(declared or noted)
            return
        for info in noted:
            if column := self._by_name.get(self._key(info["name"])):
                self._declare(column, info, binding=False)
        for info in declared:
            self._declare(self._find(info["name"], "inputs"), info, binding=True)
        self._settle_hidden(hints)
        self._settle_whole()
        self._converts = any(column.needs_conversion() for column in self.columns)

    def _key(self, name: str) -> str:
        return name.replace(" ", "_") if self.model.underscored else name

    def _find(self, name: str, key: str) -> Column:
        if column := self._by_name.get(self._key(name)):
            return column
        near = difflib.get_close_matches(name, self._by_name, 1)
        hint = f'did you mean "{near[0]}"?' if near else f"its columns are {_listed(list(self._by_name))}"
        raise ContractError(f'{key} in model.yaml names "{name}", which is not a column of {self._file}; {hint}')

    def _choose_form(self, declared: list[Info], noted: list[Info], whole: bool) -> tuple[str, list[str]]:
        model = self.model
        given = declared if declared and not whole else noted if whole else []
        names = [info["name"] for info in given]
        if model.names and not (model.names_are_hints and given):
            return "frame", model.names
        if model.takes_texts and len(names) <= 1 and not (model.names_are_hints and names not in ([], [UNNAMED])):
            return "texts", names or [UNNAMED]
        if len(given) == 1 and (given[0].get("tensor") or len(given[0].get("shape") or ()) > 1):
            return "tensor", [f"x{place}" for place in range(model.width or 0)]
        if not given and model.width:
            return "tensor", [f"x{place}" for place in range(model.width)]
        if not given:
            raise ContractError(f"{self._file} does not say which columns it takes; list them in model.yaml: {EXAMPLE}")
        if model.names_are_hints or not model.width:
            return "frame", names
        if len(names) != model.width:
            raise ContractError(
                f"{self._file} takes {model.width} columns without names, but {len(names)} inputs are declared; "
                "list them all in the order of training, or none"
            )
        return "array", names

    def _trace(self) -> dict[str, Column]:
        chosen = [(self._find(name, "categories"), values) for name, values in self._categories.items()]
        for column, values in chosen:
            column.learn_categories(values)
        try:
            hints = self.model.trace(self.columns)
        except Unplaced as error:
            raise ContractError(
                f"{error}. Give each to its column in model.yaml: categories: {{size: [S, M]}}"
            ) from None
        for column in self.columns:
            if column.lost and column.categories is None and self.form != "tensor":
                raise ContractError(
                    f'{self._file} has only codes for the categories of "{column.name}": {column.lost}. List them in '
                    f"model.yaml, in the order of .cat.categories: categories: {{{json.dumps(column.name)}: [a, b]}}"
                )
        return hints

    def _settle_tensor(self, given: list[Info]) -> None:
        found = {column.datatype for column in self.columns}
        coded = any(column.categories is not None or column.objects for column in self.columns)
        if TEXT in found or coded or (given and given[0]["datatype"] == TEXT):
            raise ContractError(
                f"{self._file} has no names for its columns, and not all of them are plain numbers; "
                f"name them in model.yaml, in the order of training:\n{self._suggest(self.columns)}"
            )
        self.tensor = {"name": UNNAMED, "datatype": "FP32" if found == {"FP32"} else NUMBER}
        self.tensor["shape"] = [-1, self.model.width]
        if given and len(given[0].get("shape") or ()) > 1:
            self.tensor |= {key: given[0][key] for key in ("datatype", "shape") if given[0][key]}
            if self.model.width and not self.model.names_are_hints:
                self.tensor["shape"] = [-1, self.model.width]
        elif isinstance(self.model, PyFunc):
            self.tensor |= {key: given[0][key] for key in ("datatype", "shape")}
        elif "" in found and any(c.used for c in self.columns if not c.datatype) and self.try_out() is None:
            raise ContractError(
                f"{self._file} starts with a step of its own, and does not say what that takes; declare it in "
                f"model.yaml, as columns ({EXAMPLE}) or as an array "
                "(inputs: [{name: x, datatype: FP64, shape: [-1, 4]}])"
            )

    def _declare(self, column: Column, info: Info, binding: bool) -> None:
        """What is not binding was noted by MLflow or for MLServer, and yields to what the model shows."""
        datatype, known = info["datatype"] or column.datatype, column.datatype
        column.name, column.optional = info["name"], info.get("optional", False)
        if column.large:
            return
        # CatBoost hashes a category's text, so only there may a whole number stand for text.
        hashed = column.required and not datatype.startswith("FP")
        if known and (datatype == TEXT) != (known == TEXT) and not hashed:
            if not binding:
                return
            kind = "text" if known == TEXT else "numbers"
            raise ContractError(
                f'model.yaml declares "{column.name}" as {datatype}, but {self._file} was fitted on {kind} there; '
                f"make it {known}, or leave it out"
            )
        # The steps that showed a type take any number, and one that was whole in training need not be so now.
        if known and not binding and not hashed:
            column.datatype = datatype if datatype == "FP32" else known
            column.declared = datatype.startswith("FP")
            return
        column.datatype, column.declared = datatype, bool(info["datatype"])
        if info.get("datetime"):
            column.dtype, column.example = "datetime", "2024-01-31"
        elif (datatype == BOOL or "INT" in datatype) and (self.model.custom or not known):
            column.dtype = DTYPES[datatype].name

    def _settle_hidden(self, hints: dict[str, Column]) -> None:
        """Finds the types that a step hides, by trying: a column's type is known if the model runs with only that."""
        hidden = [column for column in self.columns if column.used and not column.datatype]
        for column in self.columns:
            hint = hints.get(column.name, Column(""))
            if column in hidden:
                column.datatype = TEXT if hint.datatype == TEXT else NUMBER
            if column.example is None and hint.datatype and (column.datatype == TEXT) == (hint.datatype == TEXT):
                column.example, column.missing = hint.example, hint.missing
        if self.form == "texts":
            self.columns[0].datatype = TEXT
            return
        if not hidden:
            return
        if not hints and self.try_out() is None:
            for column in hidden:
                column.datatype = TEXT
        unknown = hidden if self.try_out() is None else [column for column in hidden if self._takes_other(column)]
        if not unknown:
            return
        for column in unknown:
            column.datatype = ""
        partial = self.model.names and not self.model.names_are_hints
        raise ContractError(
            f"{self._file} does not show the type of {_listed([column.name for column in unknown])}, which a step "
            f"that jetinfer does not know reads first. Declare {'it' if partial else 'every column that callers send'} "
            f"in model.yaml, where {TYPES}:\n{self._suggest(unknown if partial else self.columns)}"
        )

    def _settle_whole(self) -> None:
        """Finds the numbers of which a step makes text, since an encoder that knows "4" quietly ignores "4.0".

        Nothing saved tells whether such a column was whole in training, unless an encoder has read it too.
        """

        def outline(whole: list[Column]) -> list[Any]:
            for column in whole:
                column.dtype = "bool" if column.datatype == BOOL else "int64"
            seen = self.model.watch(self.try_out)
            for column in whole:
                column.dtype = ""
            return seen

        numbers = [c for c in self.columns if c.used and c.datatype in (NUMBER, INTEGER, BOOL) and not c.dtype]
        # One whose example has a fraction was not whole.
        numbers = [c for c in numbers if not c.declared and not c.large and float(c.sample()).is_integer()]
        if not numbers or not (usual := outline([])) or outline(numbers) == usual:
            return
        telling = [column for column in numbers if outline([column]) != usual] or numbers
        unknown = [column for column in telling if column.datatype == NUMBER]
        for column in telling:
            column.dtype = DTYPES[column.datatype].name
        if unknown:
            raise ContractError(
                f"{self._file} has a step that treats 7 and 7.0 differently in {_listed([c.name for c in unknown])}. "
                "Declare the type of training in model.yaml, which is INT64 for whole numbers and FP64 for floats:\n"
                + self._suggest([dataclasses.replace(column, datatype="") for column in unknown])
            )

    def _takes_other(self, column: Column) -> bool:
        kept = dataclasses.replace(column)
        column.datatype, column.example = NUMBER if kept.datatype == TEXT else TEXT, None
        takes = self.try_out() is not None
        vars(column).update(vars(kept))
        return takes

    @staticmethod
    def _suggest(columns: list[Column]) -> str:
        lines = [
            f"  - {{name: {json.dumps(c.name, ensure_ascii=False)}, datatype: {c.datatype or '...'}}}" for c in columns
        ]
        return "\n".join(["inputs:", *lines[:50], *(["  ..."] if len(lines) > 50 else [])])

    def inputs(self) -> list[Info]:
        if self.tensor:
            return [self.tensor]
        used = [column for column in self.columns if column.used]
        return [{"name": c.name, "datatype": c.sent_type(), "shape": [-1], "optional": c.optional} for c in used]

    def try_out(self) -> Results | None:
        """Returns the results for two rows of examples, or None if the model fails. `failure` then says how."""
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                if self.tensor:
                    shape = [max(size, 1) for size in self.tensor["shape"][1:]]
                    return by_rows(self.model.predict(np.ones((2, *shape), DTYPES[self.tensor["datatype"]]), {}))
                rows = {c.name: pd.Series([c.sample()] * 2, dtype=_dtype(c)) for c in self.columns if c.used}
                return self._predict(pd.DataFrame(rows), {})
        except Exception as error:
            self.failure = f"{type(error).__name__}: {error}"
            return None

    def predict(self, rows: Any, parameters: dict[str, Any]) -> Results:
        """Takes the host's DataFrame, whose integers and booleans are floats so that they can be missing.

        Code of the user's own may tell 7 from 7.0, so it gets true integers. Rows are run apart if they lack different
        ones, and so each row meets the dtypes that it would meet alone.
        """
        exact = [column.name for column in self.columns if column.dtype and column.used]
        gaps = rows[exact].isna().to_numpy() if exact else None
        if gaps is None or (gaps == gaps[0]).all():
            return self._predict(rows, parameters)
        groups = np.unique(gaps, axis=0, return_inverse=True)[1].ravel()
        results: dict[str, list[Any]] = {}
        for group in range(groups.max() + 1):
            places = np.flatnonzero(groups == group)
            for name, values in self._predict(rows.iloc[places].reset_index(drop=True), parameters).items():
                column = results.setdefault(name, [None] * len(rows))
                for place, value in zip(places, values, strict=True):
                    column[place] = value
        return results

    def _predict(self, rows: Any, parameters: dict[str, Any]) -> Results:
        data = rows
        if self.form == "texts":
            data = rows.iloc[:, 0] if self.model.custom else rows.iloc[:, 0].tolist()
        elif self._converts:
            data = pd.DataFrame({c.name: c.convert(rows[c.name]) if c.used else np.nan for c in self.columns})
        if self.form == "array" and all(column.categories is None for column in self.columns):
            data = data.to_numpy()
        try:
            results = self.model.predict(data, parameters)
        except ValueError as error:
            gaps = [name for name in rows if rows[name].isna().any()]
            if not gaps or "nan" not in str(error).lower():
                raise
            reason = str(error).partition("\n")[0]
            raise ValueError(f"the model refused a row with no value for {_listed(gaps)}: {reason}") from None
        return by_rows(results)


def by_rows(results: Results) -> Results:
    """A classifier with several targets gives a list with each one's probabilities."""
    if isinstance(targets := results.get("probabilities"), list):
        results["probabilities"] = [list(row) for row in zip(*(each.tolist() for each in targets), strict=True)]
    return results


def _dtype(column: Column) -> Any:
    return {TEXT: object, "FP32": np.float32}.get(column.sent_type(), np.float64)


def _listed(names: list[str]) -> str:
    shown = ", ".join(json.dumps(name, ensure_ascii=False) for name in names[:20])
    return shown + (f" and {len(names) - 20} more" if len(names) > 20 else "")
