"""Saves a scikit-learn pipeline to the given file, and prints rows in both servers' forms, with its probabilities."""

import json
import sys

import joblib
import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

NUMBERS = ["age", "fee", "months", "calls"]
TEXTS = {"city": ["Oslo", "Lima", "Pune", "Kobe"], "plan": ["basic", "plus", "pro"]}

random = np.random.default_rng(0)
rows = pd.DataFrame({name: random.normal(50, 15, 360).round(2) for name in NUMBERS})
rows = rows.assign(**{name: random.choice(values, len(rows)) for name, values in TEXTS.items()})
leaves = rows["fee"] - rows["months"] + 10 * (rows["plan"] == "basic") + random.normal(0, 10, len(rows)) > 0
columns = make_column_transformer(
    (make_pipeline(SimpleImputer(), StandardScaler()), NUMBERS), (OneHotEncoder(handle_unknown="ignore"), list(TEXTS))
)
model = make_pipeline(columns, LogisticRegression()).fit(rows, leaves)
joblib.dump(model, sys.argv[1])


def v2(row):
    inputs = [{"name": name, "datatype": "FP64", "shape": [1], "data": [row[name]]} for name in NUMBERS]
    text = {"datatype": "BYTES", "shape": [1], "parameters": {"content_type": "str"}}
    inputs += [{"name": name, "data": [row[name]]} | text for name in TEXTS]
    return {"parameters": {"content_type": "pd"}, "inputs": inputs, "outputs": [{"name": "predict_proba"}]}


answers = zip(rows.to_dict("records"), model.predict_proba(rows).tolist(), strict=True)
json.dump([{"row": json.dumps(row), "v2": json.dumps(v2(row)), "want": want} for row, want in answers], sys.stdout)
