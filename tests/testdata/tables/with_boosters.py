"""The cases of XGBoost, LightGBM, CatBoost, skops and MLflow."""

import sys

import catboost
import joblib
import lightgbm
import mlflow.pyfunc
import mlflow.sklearn
import mlflow.xgboost
import numpy as np
import pandas as pd
import skops.io
import xgboost
from cases import GRADE, LEAVES, ROOT, SCORE, TEST, TRAIN, WHOLE_TEST, WHOLE_TRAIN, expect, expect_own, folder, refused
from mlflow.models import infer_signature
from sklearn.compose import make_column_transformer as parts
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline as chain
from sklearn.preprocessing import OneHotEncoder

NUMBERS, LABELS = ["monthly fee", "age", "member"], np.where(LEAVES, "leaves", "stays")
PINS = [line for line in sys.argv[2:] if line != "pandas"]


def categorical(frame, city="Prerov"):
    """Each frame has only the categories that it holds, so the test rows' codes are not those of training."""
    frame = frame[[*NUMBERS, "city", "plan"]].assign(city=frame["city"].replace("Přerov", city))
    return frame.assign(plan=frame["plan"].astype("Int64").astype(object)).astype(
        {"city": "category", "plan": "category"}
    )


X, T = categorical(TRAIN), categorical(TEST[TEST["city"] != "007"])
X["plan"], T["plan"] = (pd.Categorical(f["plan"].astype(object), [10, 20, 30]) for f in (X, T))

stopped = xgboost.XGBClassifier(
    n_estimators=40, learning_rate=1, early_stopping_rounds=5, enable_categorical=True, n_jobs=1
)
stopped.fit(X[:200], LEAVES[:200], eval_set=[(X[200:], LEAVES[200:])], verbose=False)
assert stopped.best_iteration + 1 < stopped.get_booster().num_boosted_rounds()
stopped.save_model(folder("xgb-json") / "model.json")
expect_own("xgb-json", stopped, T)
joblib.dump(stopped, folder("xgb-pickled") / "model.joblib")
expect_own("xgb-pickled", stopped, T)

array, test_array = (frame[NUMBERS].to_numpy(float) for frame in (TRAIN, TEST))
watch = [(xgboost.DMatrix(array[200:], SCORE[200:]), "held")]
booster = xgboost.train(
    {"eta": 1}, xgboost.DMatrix(array[:200], SCORE[:200]), 40, evals=watch, early_stopping_rounds=5, verbose_eval=False
)
booster.save_model(folder("xgb-ubj") / "model.ubj")
expect("xgb-ubj", test_array, booster.predict(xgboost.DMatrix(test_array)))
path = (
    folder("xgb-mlserver", {"model-settings.json": {"implementation": "mlserver_xgboost.XGBoostModel"}}) / "model.bst"
)
path.write_bytes(booster.save_raw("ubj"))
expect(
    "xgb-mlserver",
    test_array,
    booster.predict(xgboost.DMatrix(test_array), iteration_range=(0, booster.best_iteration + 1)),
)

czech = categorical(TRAIN, "Přerov").drop(columns="plan")
model = xgboost.XGBClassifier(n_estimators=3, objective="multi:softmax", enable_categorical=True, n_jobs=1).fit(
    czech, GRADE
)
model.save_model(refused("xgb-lost", 'has only codes for the categories of "city"') / "model.json")
model.save_model(
    folder("xgb-declared", {"model.yaml": {"categories": {"city": list(czech["city"].cat.categories)}}}) / "model.json"
)
expect_own("xgb-declared", model, czech[:24])
data = (folder("xgb-json") / "model.json").read_bytes()
(refused("xgb-cut-short", "cut short or damaged") / "model.json").write_bytes(data[:-100])

light = lightgbm.LGBMClassifier(n_estimators=8, min_data_per_group=5, cat_smooth=1, verbose=-1, n_jobs=1)
light.fit(X, GRADE).booster_.save_model(folder("lgb-text") / "model.txt")
expect_own("lgb-text", light, T)
data = (folder("lgb-text") / "model.txt").read_bytes()
(refused("lgb-cut-short", "cut short or damaged") / "model.txt").write_bytes(data[: data.index(b"\nparameters:")])
joblib.dump(light.fit(X, LABELS), folder("lgb-pickled") / "model.pkl", compress=("lz4", 1))
expect_own("lgb-pickled", light, T)
ordered = X.assign(city=X["city"].cat.as_ordered())
model = lightgbm.LGBMRegressor(n_estimators=8, verbose=-1, n_jobs=1).fit(ordered, SCORE)
model.booster_.save_model(refused("lgb-unplaced", "categories, but not their columns") / "model.txt")
keys = {"model.yaml": {"categories": {name: ordered[name].cat.categories.tolist() for name in ("city", "plan")}}}
model.booster_.save_model(folder("lgb-declared", keys) / "model.txt")
expect_own("lgb-declared", model, T)

quiet = {"iterations": 5, "verbose": 0, "allow_writing_files": False, "thread_count": 1}
rows = [
    frame[NUMBERS].assign(city=whole["city"], plan=whole["plan"])
    for frame, whole in ((TRAIN, WHOLE_TRAIN), (TEST, WHOLE_TEST))
]
model = catboost.CatBoostClassifier(cat_features=["city", "plan"], **quiet).fit(
    rows[0], np.array(["a", "b", "c"])[GRADE]
)
model.save_model(str(folder("cat", {"model.yaml": {"inputs": [{"name": "plan", "datatype": "INT64"}]}}) / "model.cbm"))
expect("cat", rows[1], model.predict(rows[1]).ravel(), model.predict_proba(rows[1]))
model = catboost.CatBoostRegressor(cat_features=["member"], **quiet).fit(TRAIN[NUMBERS], SCORE + 5 * TRAIN["member"])
model.save_model(str(folder("cat-flags") / "model.cbm"))
expect_own("cat-flags", model, TEST[NUMBERS], sent=TEST[NUMBERS].astype({"member": str}))
model = catboost.CatBoostRegressor(loss_function="Poisson", **quiet).fit(array, GRADE)
model.save_model(str(folder("cat-poisson") / "model.cbm"))
expect_own("cat-poisson", model, test_array)

columns = parts((SimpleImputer(), ["monthly fee", "age"]), (OneHotEncoder(), ["city"]))
model = chain(columns, xgboost.XGBRegressor(n_estimators=3, n_jobs=1)).fit(TRAIN, SCORE)
joblib.dump(model, folder("xgb-pipeline") / "model.joblib")
expect_own("xgb-pipeline", model, TEST)
model = chain(columns, LogisticRegression(max_iter=20)).fit(TRAIN, LABELS)
skops.io.dump(model, folder("skops") / "model.skops")
expect_own("skops", model, TEST)
joblib.dump(
    model,
    refused("other-version", "was saved by scikit-learn", {"requirements.txt": "scikit-learn==1.5.2"}) / "model.joblib",
)


class Doubler(mlflow.pyfunc.PythonModel):
    def predict(self, context, model_input, params=None):
        assert model_input["age"].dtype == "int32"
        return pd.DataFrame({"twice": model_input["age"] * 2, "city": model_input["city"]})


def save_flow(name, save, **arguments):
    save(path=ROOT / "models" / name, pip_requirements=PINS, **arguments)
    # MLflow adds its whole server to the list.
    folder(name, {"requirements.txt": "\n".join(PINS)})


trusted = skops.io.get_untrusted_types(file=folder("skops") / "model.skops")
save_flow(
    "flow-sklearn",
    mlflow.sklearn.save_model,
    sk_model=model,
    signature=infer_signature(TRAIN),
    skops_trusted_types=trusted,
)
expect_own("flow-sklearn", model, TEST)
save_flow("flow-xgboost", mlflow.xgboost.save_model, xgb_model=stopped)
expect_own("flow-xgboost", stopped, T)
rows = WHOLE_TEST[["age", "city"]].astype({"age": "int32"})
save_flow("flow-function", mlflow.pyfunc.save_model, python_model=Doubler(), signature=infer_signature(rows))
expect("flow-function", rows, mlflow.pyfunc.load_model(folder("flow-function")).predict(rows).to_dict("records"))
