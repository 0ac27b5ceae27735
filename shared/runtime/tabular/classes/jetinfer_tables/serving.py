"""The typed classes, and what they tell a push."""

import json
from typing import Any

import numpy as np
import pandas as pd

from jetinfer_host.loading import ContractError

from .boosters import Results
from .columns import TEXT, datatype_of, plain
from .flows import Info, PyFunc
from .opening import open_saved
from .plan import Plan, by_rows

JSON = {"datatype": TEXT, "shape": [-1], "content_type": "application/json"}
MAX_EXAMPLE, MAX_CLASSES = 80, 2000


class Served:
    @staticmethod
    def describe(settings: dict[str, Any]) -> dict[str, Any]:
        """Returns what package tabular reads as a description."""
        plan = Plan(open_saved(settings), settings)
        model, columns = plan.model, [] if plan.tensor else plan.columns
        examples = {c.name: c.sample() for c in columns if c.example is not None and len(str(c.example)) <= MAX_EXAMPLE}
        classes = "" if model.classes is None else json.dumps(_plain(model.classes), ensure_ascii=False, default=str)
        return {
            "inputs": plan.inputs(),
            "outputs": _outputs(plan, settings),
            "examples": {name: value for name, value in examples.items() if value not in (np.inf, -np.inf)},
            "classes": classes if len(classes) <= MAX_CLASSES else "",
            "array": bool(plan.tensor),
            "custom": model.custom,
            "underscored": model.underscored,
        }

    def load(self, context: Any) -> None:
        settings = context.parameters["settings"]
        self._plan = Plan(open_saved(settings), settings)
        pushed = [(info["name"], info["datatype"]) for info in context.parameters["inputs"]]
        if pushed != [(info["name"], info["datatype"]) for info in self._plan.inputs()]:
            raise ContractError(f"{settings['file']} has other columns here than when it was pushed; push it again")
        self._outputs: list[Info] = context.parameters["outputs"]

    def _answer(self, results: Results) -> Results:
        answer = {}
        for info in self._outputs:
            values = results[info["name"]]
            answer[info["name"]] = _plain(values) if info["datatype"] == TEXT else values
        return answer


class Table(Served):
    def predict_batch(self, rows: pd.DataFrame, parameters: dict[str, Any]) -> Any:
        return self._answer(self._plan.predict(rows, parameters))


class Array(Served):
    def predict_batch(self, x: np.ndarray, parameters: dict[str, Any]) -> Any:
        return self._answer(by_rows(self._plan.model.predict(x, parameters)))


def _plain(values: Any) -> Any:
    if isinstance(values, np.ndarray | pd.Series | list):
        return [_plain(value) for value in values]
    return plain(values)


def _outputs(plan: Plan, settings: dict[str, Any]) -> list[Info]:
    declared = {info["name"]: info for info in settings["outputs"] or []}
    if isinstance(plan.model, PyFunc):
        # One result of arbitrary code says nothing about the type of the next.
        found = {"prediction": JSON}
    elif results := plan.try_out():
        found = {name: _output(values) for name, values in results.items()}
    elif declared and all(info["datatype"] for info in declared.values()):
        found = {name: {"shape": [-1]} for name in ("prediction", "probabilities")}
    else:
        raise ContractError(
            f"{settings['file']} failed on a made-up row, so its outputs are not known ({plan.failure[:500]}). "
            "If it needs real values, declare them in model.yaml, as in outputs: [{name: prediction, datatype: INT64}, "
            "{name: probabilities, datatype: FP64, shape: [-1, 2]}]"
        )
    for name in declared.keys() - found.keys():
        raise ContractError(f'outputs in model.yaml names "{name}", but {settings["file"]} gives {" and ".join(found)}')
    outputs = []
    for name in declared or found:
        given = {key: value for key, value in declared.get(name, {}).items() if value}
        retyped = "datatype" in given and "content_type" not in given and found[name] is JSON
        outputs.append({"name": name} | ({"shape": [-1]} if retyped else found[name]) | given)
    return outputs


def _output(values: Any) -> Info:
    if isinstance(values, list) and isinstance(values[0], list):
        return JSON
    array = np.asarray(values)
    datatype = datatype_of(array.flat)
    if not datatype or (datatype == TEXT and array.ndim > 1):
        return JSON
    return {"datatype": datatype, "shape": [-1, *array.shape[1:]]}
