"""Runs every case under ROOT through the shipped classes in this one process, since starting a model takes seconds."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from jetinfer_tables.opening import open_saved
from jetinfer_tables.plan import Plan, _dtype, by_rows
from jetinfer_tables.serving import Served
from jetinfer_tables.survey import Survey

from jetinfer_host.loading import ContractError

root = Path(sys.argv[1])


def settings_of(folder, **changes):
    os.chdir(folder)
    (file,) = [str(p) for p in Path().rglob("*") if {".joblib", ".pkl"} & set(p.suffixes)]
    keys = json.loads(Path("model.yaml").read_text()) if Path("model.yaml").exists() else {}
    settings = dict.fromkeys(("outputs", "categories", "signature", "metadata", "as_estimator"))
    settings |= {"file": file, "format": "pickle", "inputs": [{"datatype": ""} | i for i in keys.get("inputs", [])]}
    return settings | {"versions": Survey.describe(settings)["versions"]} | changes


def predict(plan, rows):
    if plan.tensor:
        dtype = {"FP32": "f4", "FP64": "f8"}[plan.tensor["datatype"]]
        return by_rows(plan.model.predict(np.array([row["x"] for row in rows], dtype), {}))
    cells = {c: [np.nan if row[c.name] is None else row[c.name] for row in rows] for c in plan.columns if c.used}
    return plan.predict(pd.DataFrame({c.name: pd.Series(v, dtype=_dtype(c)) for c, v in cells.items()}), {})


def same(got, want):
    if isinstance(want, list):
        return len(got) == len(want) and all(map(same, got, want))
    return abs(got - want) < 1e-6 if isinstance(want, float) else got == want


def refusal(folder, **changes):
    try:
        return f"no error: {Served.describe(settings_of(folder, **changes))}"
    except ContractError as error:
        return str(error)


for path in sorted((root / "expected").iterdir()):
    print(path.name)
    case, settings = json.loads(path.read_text()), settings_of(root / "models" / path.name)
    assert [info["name"] for info in Served.describe(settings)["outputs"]] == list(case["outputs"])
    plan = Plan(open_saved(settings), settings)
    for rows in (slice(None), *(slice(i, i + 1) for i in range(4))):
        got = predict(plan, case["rows"][rows])
        for name, want in case["outputs"].items():
            assert same(got[name], want[rows]), (name, rows, got[name], want[rows])
for path in sorted((root / "refusals").iterdir()):
    message = refusal(root / "refused" / path.name)
    assert path.read_text() in message, (path.name, message)
message = refusal(root / "models/churn", versions={"sklearn": "1.5.2"})
assert "saved by scikit-learn 1.5.2, but the environment has" in message, message
