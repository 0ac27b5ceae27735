"""Writes a Triton repository under argv[1]/models, and for each model a request with what its own library answers."""

import json
import sys
from pathlib import Path
from typing import Any

ROOT = Path(sys.argv[1])
DATATYPES = {"float32": "FP32", "int64": "INT64", "object": "BYTES"}


def version_folder(name: str) -> Path:
    (folder := ROOT / "models" / name / "1").mkdir(parents=True)
    return folder


def expect(name: str, config: str, inputs: dict[str, Any], outputs: dict[str, Any], **parameters: str) -> None:
    """Completes a config from the arrays, whose first dimension is the batch unless the config has none."""
    for kind, arrays in (("input", inputs), ("output", outputs)):
        for key, array in arrays.items():
            datatype = DATATYPES[array.dtype.name].replace("BYTES", "STRING")
            dims = list(array.shape[1:]) if "max_batch_size" in config else [-1, *array.shape[1:]]
            config += f'\n{kind} {{name: "{key}" data_type: TYPE_{datatype} dims: {dims}}}'
    for key, value in parameters.items():
        config += f'\nparameters {{key: "{key}" value {{string_value: "{value}"}}}}'
    (ROOT / "models" / name / "config.pbtxt").write_text(config)

    def tensors(arrays: dict[str, Any]) -> list[dict[str, Any]]:
        return [
            {"name": key, "datatype": DATATYPES[a.dtype.name], "shape": a.shape, "data": a.ravel().tolist()}
            for key, a in arrays.items()
        ]

    (ROOT / "cases").mkdir(exist_ok=True)
    case = {"request": json.dumps({"inputs": tensors(inputs)}), "outputs": tensors(outputs)}
    (ROOT / "cases" / name).write_text(json.dumps(case))
