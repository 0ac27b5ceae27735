"""Writes model folders into ROOT/models, and beside them rows to send and what the library gives for those."""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

warnings.simplefilter("ignore")
ROOT = Path(sys.argv[1])


def customers(count, seed, gaps=True):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "id": np.arange(count),
            "monthly fee": random.normal(50, 20, count).round(2),
            "age": random.integers(18, 80, count),
            "plan": random.choice([10, 20, 30], count),
            "city": pd.Series(random.choice(["Oslo", "NA", "007", "7", "Přerov", " Rome"], count), dtype=object),
            "member": random.random(count) > 0.5,
            "note": pd.Series(random.choice(["very happy", "will leave soon", "no comment"], count), dtype=object),
        }
    )
    for name in ("monthly fee", "age", "plan", "city") if gaps else ():
        frame[name] = frame[name].mask(random.random(count) < 0.2)
    return frame


def score(frame):
    numbers = frame["monthly fee"].fillna(70) / 20 - frame["age"].fillna(20) / 20 + frame["member"]
    return numbers + frame["city"].isin(["007", "NA"]) - 2 * frame["city"].isna() + (frame["plan"] == 20)


TRAIN, TEST = customers(300, 1), customers(24, 2)
WHOLE_TRAIN, WHOLE_TEST = customers(300, 1, gaps=False), customers(24, 2, gaps=False)
SCORE = score(TRAIN)
LEAVES = SCORE.median() < SCORE
GRADE = np.digitize(SCORE, SCORE.quantile([0.33, 0.66]))


def folder(name, files=None, under="models"):
    path = ROOT / under / name
    path.mkdir(parents=True, exist_ok=True)
    for file, text in (files or {}).items():
        (path / file).write_text(text if isinstance(text, str) else json.dumps(text))
    return path


def refused(name, message, files=None):
    """Returns the folder of a model whose push must fail with the message."""
    (folder("", under="refusals") / name).write_text(message)
    return folder(name, files, under="refused")


def plain(value):
    if isinstance(value, np.ndarray | pd.Series | list):
        return [plain(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return None if pd.isna(value) else value


def expect(name, rows, prediction, probabilities=None):
    """rows is a DataFrame, whose columns are sent in reverse order, or the values of x."""
    if isinstance(rows, pd.DataFrame):
        rows = rows[rows.columns[::-1]].astype(object)
        whole = [c for c in ("age", "plan") if c in rows]
        records = [{c: plain(v) for c, v in row.items()} for row in rows.to_dict("records")]
        records = [r | {c: int(r[c]) for c in whole if r[c] is not None} for r in records]
        table = pd.DataFrame(records, dtype=object)
    else:
        records = [{"x": plain(row)} for row in rows]
        table = pd.DataFrame(rows).add_prefix("x") if np.ndim(rows) > 1 else pd.DataFrame({"x": rows})
    outputs = {"prediction": plain(prediction)}
    if isinstance(probabilities, list):
        outputs["probabilities"] = [plain(list(row)) for row in zip(*probabilities, strict=True)]
    elif probabilities is not None:
        outputs["probabilities"] = plain(probabilities)
    case = {"rows": records, "csv": table.to_csv(index=False), "outputs": outputs}
    (folder("", under="expected") / name).write_text(json.dumps(case))


def expect_own(name, model, rows, sent=None):
    probabilities = model.predict_proba(rows) if hasattr(model, "predict_proba") else None
    expect(name, rows if sent is None else sent, model.predict(rows), probabilities)
