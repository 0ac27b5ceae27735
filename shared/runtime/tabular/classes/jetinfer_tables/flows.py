"""MLflow: its signatures, and models that only MLflow itself can load."""

import json
from typing import Any

import numpy as np
import pandas as pd

from jetinfer_host.loading import ContractError
from jetinfer_host.typed.arrays import NAMES

from .boosters import Places, Results, Saved
from .columns import Column

Info = dict[str, Any]
DATATYPES = {
    "boolean": "BOOL",
    "integer": "INT32",
    "long": "INT64",
    "float": "FP32",
    "double": "FP64",
    "string": "BYTES",
    "datetime": "BYTES",
}


def read_signature(text: str) -> list[Info]:
    """Reads the inputs of MLmodel as if model.yaml had declared them."""
    fields = json.loads(text or "[]")
    infos = []
    for place, field in enumerate(fields):
        name = field.get("name")
        info = {"name": name if isinstance(name, str) else f"x{place}", "optional": field.get("required") is False}
        if field["type"] in DATATYPES:
            info |= {"datatype": DATATYPES[field["type"]], "datetime": field["type"] == "datetime"}
        elif field["type"] == "tensor" and len(fields) == 1:
            dtype, shape = np.dtype(field["tensor-spec"]["dtype"]), field["tensor-spec"]["shape"]
            info |= {"name": "x", "datatype": NAMES.get(dtype, "BYTES"), "shape": [-1, *shape[1:]], "tensor": True}
        else:
            raise ContractError(
                f'MLmodel gives input "{info["name"]}" the type {field["type"]}, but a table has numbers and text; '
                "add a model.py whose class calls mlflow.pyfunc.load_model(context.dir)"
            )
        infos.append(info)
    return infos


class PyFunc(Saved):
    custom = True

    def __init__(self, folder: str) -> None:
        import mlflow.pyfunc

        self._model = mlflow.pyfunc.load_model(folder)
        schema = self._model.metadata.get_params_schema()
        self._parameters = {parameter.name for parameter in schema.params} if schema else set()
        inputs = self._model.metadata.get_input_schema()
        self._unnamed = inputs is not None and not inputs.is_tensor_spec() and not inputs.has_input_names()
        self._optional = inputs.optional_input_names() if inputs is not None and not self._unnamed else []

    def trace(self, columns: Places) -> dict[str, Column]:
        for column in filter(None, columns):
            column.used = True
        return {}

    def predict(self, data: Any, parameters: dict[str, Any]) -> Results:
        from mlflow.exceptions import MlflowException

        if self._unnamed:
            data = data.set_axis(range(data.shape[1]), axis=1)
        if isinstance(data, pd.DataFrame):
            # MLflow refuses an optional column of integers that is all NaN, but takes its absence.
            data = data.drop(columns=[name for name in self._optional if data[name].isna().all()])
        try:
            result = self._model.predict(data, {k: v for k, v in parameters.items() if k in self._parameters} or None)
        except MlflowException as error:
            if error.error_code != "INVALID_PARAMETER_VALUE" and "enforce" not in error.message:
                raise
            raise ValueError(error.message) from None
        if isinstance(result, dict):
            result = pd.DataFrame({name: list(values) for name, values in result.items()})
        if isinstance(result, pd.DataFrame):
            result = result.to_dict("records")
        return {"prediction": result.tolist() if hasattr(result, "tolist") else list(result)}
