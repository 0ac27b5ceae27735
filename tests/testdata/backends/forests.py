"""Models of the fil backend. With argv[2], one in XGBoost's old binary format."""

import sys
from typing import Any

import numpy as np
import xgboost
from cases import expect, version_folder

X = np.random.default_rng(0).normal(size=(200, 4)).astype(np.float32)
X[::7, 1] = np.nan
BINARY, THREE, AMOUNT = X[:, 0] + X[:, 2] > 0, np.digitize(X[:, 0] + X[:, 3], [-0.5, 0.5]), 3 * X[:, 0] - X[:, 2]
ROWS = X[:24]
FILES = {
    "xgboost": "xgboost.model",
    "xgboost_json": "xgboost.json",
    "xgboost_ubj": "xgboost.ubj",
    "lightgbm": "model.txt",
}


def case(name: str, booster: Any, kind: str, answer: Any, shap: Any = None, **parameters: str) -> None:
    booster.save_model(version_folder(name) / FILES[kind])
    outputs = {"output__0": answer.astype(np.float32).reshape(len(ROWS), -1)}
    if shap is not None:
        outputs["treeshap_output"] = shap.astype(np.float32)
    config = 'backend: "fil" max_batch_size: 16 dynamic_batching {} instance_group {kind: KIND_GPU}'
    expect(name, config, {"input__0": ROWS}, outputs, model_type=kind, **parameters)


def train(labels: Any, **settings: Any) -> Any:
    return xgboost.train(settings, xgboost.DMatrix(X, labels, feature_names=list("abcd")), 4)


def with_xgboost() -> None:
    rows = xgboost.DMatrix(ROWS, feature_names=list("abcd"))
    binary = train(BINARY, objective="binary:logistic")
    p = binary.predict(rows)
    assert ((p > 0.5) != (p > 0.8)).any()
    case("threshold", binary, "xgboost_json", p > 0.8, output_class="true", threshold="0.8", storage_type="AUTO")
    case("both", binary, "xgboost_ubj", np.stack([1 - p, p], 1), is_classifier="true", predict_proba="true")
    case("positive", binary, "xgboost_json", p, is_classifier="true", predict_proba="true")
    labels = train(THREE, objective="multi:softmax", num_class=3)
    case("labels", labels, "xgboost_json", labels.predict(rows), is_classifier="true")
    shares = train(THREE, objective="multi:softprob", num_class=3).predict(rows)
    shap = labels.predict(rows, pred_contribs=True)
    case("shares", labels, "xgboost_json", shares, shap, is_classifier="true", predict_proba="true")


def with_lightgbm() -> None:
    import lightgbm

    def fit(labels: Any, **settings: Any) -> Any:
        return lightgbm.train({"verbose": -1, **settings}, lightgbm.Dataset(X, labels), 4)

    amount, three = fit(AMOUNT), fit(THREE, objective="multiclass", num_class=3)
    shap = amount.predict(ROWS, pred_contrib=True)
    case("amount", amount, "lightgbm", amount.predict(ROWS), shap, is_classifier="false")
    case("three", three, "lightgbm", three.predict(ROWS), output_class="true", predict_proba="true")


if sys.argv[2:]:
    old = xgboost.train({}, xgboost.DMatrix(X, AMOUNT), 4)
    old.save_model = lambda path: path.write_bytes(old.save_raw("deprecated"))
    case("old", old, "xgboost", old.predict(xgboost.DMatrix(ROWS)), output_class="false")
else:
    with_xgboost()
    with_lightgbm()
