"""scikit-learn's cases. This script is also the neighbour that defines the custom steps, and must never run there."""

import pickle
import shutil
from pathlib import Path

import cloudpickle
import joblib
import numpy as np
from cases import GRADE, LEAVES, SCORE, TEST, TRAIN, WHOLE_TEST, WHOLE_TRAIN, expect, expect_own, folder, refused, score
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer as parts
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    StackingClassifier,
    VotingClassifier,
)
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline as chain
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC

RATES = {"monthly fee": 0.5}
RATES["age"] = 2


class Discount(TransformerMixin, BaseEstimator):
    def fit(self, rows, target=None):
        return self

    def transform(self, rows):
        return rows.assign(**{name: rows[name] * rate for name, rate in RATES.items()})


def spell(rows):
    return rows.astype(str)


def decade(rows):
    return (rows // 10).astype(str).add_suffix(" band")


def save(name, model, rows, file="model.joblib", files=None, sent=None, **options):
    joblib.dump(model, folder(name, files) / file, **options)
    expect_own(name, model, rows, sent)
    return model


def hot():
    return OneHotEncoder(handle_unknown="ignore")


def logistic():
    return LogisticRegression(max_iter=20)


NUMBERS, LABELS = ["monthly fee", "age"], np.where(LEAVES, "leaves", "stays")
SCRIPT = {"train.py": Path(__file__).read_text()}

columns = parts(
    (chain(SimpleImputer(add_indicator=True), StandardScaler()), NUMBERS),
    (hot(), ["plan", "city"]),
    (TfidfVectorizer(), "note"),
    ("passthrough", ["member"]),
)
churn = save("churn", chain(columns, logistic()).fit(TRAIN, LABELS), TEST, compress=3)

array, test_array = TRAIN[NUMBERS].to_numpy(), TEST[NUMBERS].to_numpy()
unnamed = RandomForestClassifier(3, random_state=0).fit(array, LEAVES)
(folder("unnamed") / "forest.pkl").write_bytes(pickle.dumps(unnamed))
expect_own("unnamed", unnamed, test_array)

model = chain(Discount(), parts((SimpleImputer(), NUMBERS), (hot(), ["city"])), Ridge())
save("scripted", model.fit(TRAIN[[*NUMBERS, "city"]], SCORE), TEST[[*NUMBERS, "city"]], files=SCRIPT)
(folder("by-value") / "model.pkl").write_bytes(cloudpickle.dumps(model))
expect_own("by-value", model, TEST[[*NUMBERS, "city"]])


def with_none(frame):
    return frame.assign(city=frame["city"].where(frame["city"].notna(), None))


save(
    "none",
    chain(parts((OneHotEncoder(), ["city"])), logistic()).fit(with_none(TRAIN), GRADE),
    with_none(TEST),
    "m.pkl.gz",
)
model = chain(parts((chain(SimpleImputer(missing_values=None, strategy="most_frequent"), hot()), ["city"])), Ridge())
save("imputed-none", model.fit(with_none(TRAIN), SCORE), with_none(TEST), "model.joblib.xz")
for name, imputer in (
    ("frequent", SimpleImputer(strategy="most_frequent")),
    ("constant", SimpleImputer(strategy="constant")),
):
    chosen = ["city", "plan", "member"] if name == "frequent" else ["city", "note"]
    save(name, chain(parts((chain(imputer, hot()), chosen)), logistic()).fit(TRAIN, GRADE), TEST, compress=("bz2", 1))

handing_on = parts((SimpleImputer(), NUMBERS), ("passthrough", ["city", "member"]), verbose_feature_names_out=False)
model = chain(
    handing_on.set_output(transform="pandas"), parts((hot(), ["city", "member"]), remainder="passthrough"), LinearSVC()
)
save("passthrough", model.fit(TRAIN, LABELS), TEST)
save("positions", chain(parts((hot(), [4]), (SimpleImputer(), slice(1, 3))), Ridge()).fit(TRAIN, SCORE), TEST)

rates = [frame[["plan"]].rename(columns={"plan": "rate"}) / 100 for frame in (WHOLE_TRAIN, WHOLE_TEST)]
model = chain(OneHotEncoder(), Ridge()).fit(rates[0].astype("float32"), SCORE)
save("float32", model, rates[1].astype("float32"), sent=rates[1])
whole = [frame[NUMBERS].to_numpy("float32") for frame in (WHOLE_TRAIN, WHOLE_TEST)]
save("clusters", KMeans(3, n_init=1, random_state=0).fit(whole[0]), whole[1])


def categorical(frame):
    return frame[[*NUMBERS, "city", "plan"]].astype({"city": "category", "plan": "category"})


save("histogram", HistGradientBoostingClassifier(max_iter=4).fit(categorical(TRAIN), GRADE), categorical(TEST))
save("texts", chain(TfidfVectorizer(), logistic()).fit(TRAIN["note"], LABELS), ["so happy", "NA", "leave", "007"])
targets = np.stack([LABELS, np.array(["a", "b", "c"])[GRADE]], 1)
save("two-labels", RandomForestClassifier(3, random_state=0).fit(TRAIN[NUMBERS], targets), TEST[NUMBERS])
save("two-numbers", Ridge().fit(WHOLE_TRAIN[NUMBERS], np.stack([SCORE, GRADE], 1)), WHOLE_TEST[NUMBERS])
voters = [(name, chain(parts((hot(), [name])), logistic())) for name in ("city", "plan")]
save("search", GridSearchCV(VotingClassifier(voters), {"voting": ["soft"]}, cv=2).fit(TRAIN, GRADE), TEST)

spelled = chain(parts((chain(FunctionTransformer(spell), hot()), ["plan"])), Ridge()).fit(
    WHOLE_TRAIN, score(WHOLE_TRAIN)
)
joblib.dump(spelled, refused("hidden-type", 'does not show the type of "plan"', SCRIPT) / "model.joblib")
joblib.dump(
    spelled,
    folder("declared", SCRIPT | {"model.yaml": {"inputs": [{"name": "plan", "datatype": "INT64"}]}}) / "model.joblib",
)
alone = [TEST[i : i + 1] for i in range(len(TEST))]
expect(
    "declared",
    TEST,
    [spelled.predict(row.astype({"plan": int}) if row["plan"].notna().all() else row)[0] for row in alone],
)

# Only a number gets through decade, and a scaler takes any, but "4.0" is not the category "4".
whole_age = SCRIPT | {"model.yaml": {"inputs": [{"name": "age", "datatype": "INT64"}]}}
for name, others in (("decades", []), ("scaled-decades", [(StandardScaler(), ["age"])])):
    model = chain(parts((chain(FunctionTransformer(decade), hot()), ["age"]), *others), Ridge())
    save(name, model.fit(WHOLE_TRAIN, score(WHOLE_TRAIN)), WHOLE_TEST, files=whole_age)
    joblib.dump(model, refused(name, 'treats 7 and 7.0 differently in "age"', SCRIPT) / "model.joblib")
model = chain(parts((chain(FunctionTransformer(decade), hot()), ["plan"]), (hot(), ["plan"])), Ridge())
save("encoded-decades", model.fit(WHOLE_TRAIN, score(WHOLE_TRAIN)), WHOLE_TEST, files=SCRIPT)

# Floats cannot tell these apart.
shops = [(frame[["plan"]] + 2**60).rename(columns={"plan": "shop"}) for frame in (WHOLE_TRAIN, WHOLE_TEST)]
save("large", chain(hot(), Ridge()).fit(shops[0], score(WHOLE_TRAIN)), shops[1], sent=shops[1].astype(str))

first = [("age", chain(parts((SimpleImputer(), ["age"])), logistic()))]
model = StackingClassifier(first, HistGradientBoostingClassifier(max_iter=4), passthrough=True, cv=2)
save("stacked", model.fit(TRAIN[NUMBERS], LEAVES), TEST[NUMBERS])

names = {"model.yaml": {"inputs": [{"name": name} for name in NUMBERS]}}
save("named-later", unnamed, test_array, files=names, sent=TEST[NUMBERS])
settings = {"implementation": "mlserver_sklearn.SKLearnModel", "parameters": {"uri": "./saved/a.joblib"}}
(folder("mlserver", {"model-settings.json": settings}) / "saved").mkdir()
save("mlserver", unnamed, test_array, "saved/a.joblib")

shutil.copy(folder("scripted") / "model.joblib", refused("unknown-class", "any .py file that defines Discount"))
for name, options in (("cut-short", {}), ("cut-short-compressed", {"compress": 3})):
    path = refused(name, "model.joblib is cut short or damaged") / "model.joblib"
    joblib.dump(churn, path, **options)
    path.write_bytes(path.read_bytes()[:-200])
wrong = {"model.yaml": {"inputs": [{"name": "citty", "datatype": "BYTES"}]}}
joblib.dump(churn, refused("wrong-column", 'did you mean "city"?', wrong) / "model.joblib")
wrong = {"model.yaml": {"inputs": [{"name": "city", "datatype": "INT64"}]}}
joblib.dump(churn, refused("wrong-type", "was fitted on text there", wrong) / "model.joblib")
joblib.dump(columns, refused("no-predict", "which has no predict") / "model.joblib")
joblib.dump(Ridge(), refused("unfitted", "has not been fitted") / "model.joblib")
data = pickle.dumps(unnamed, 2).replace(b"csklearn.ensemble._forest", b"cfeatures")
(refused("unknown-module", "put features.py or features/ in the model's folder") / "model.pkl").write_bytes(data)
