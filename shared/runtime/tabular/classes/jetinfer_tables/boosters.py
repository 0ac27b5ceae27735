"""XGBoost, LightGBM and CatBoost: what their models say about columns, and how their own files predict."""

import functools
import itertools
import json
import re
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .columns import NUMBER, TEXT, Column, as_codes

Results = dict[str, Any]
# A place has None if an earlier step has computed its values.
Places = Sequence[Column | None]
# XGBoost's numbers for the types of arrays.
INDEX_TYPES = dict(enumerate(["f4", "f8", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"], 7))
# CatBoost's hashes of the categories "0" and "1".
DIGIT_HASHES = {-1438285038, 1121341681}


class Saved:
    """A model as it is served."""

    # The columns in their order, if the model knows their names, and how many there are, if it knows that.
    names: list[str] | None = None
    width: int | None = None
    # The labels that `probabilities` follows.
    classes: Any = None
    # The names were read behind a step that could have changed them.
    names_are_hints = False
    # It takes a list of texts.
    takes_texts = False
    # It has code of the user's own, which may let a row's result depend on the other rows.
    custom = False
    # Spaces in its names have become underscores.
    underscored = False

    def trace(self, columns: Places) -> dict[str, Column]:
        """Tells each column what the model knows about it. It returns hints about columns that it cannot vouch for."""
        raise NotImplementedError

    def watch(self, run: Callable[[], Any]) -> list[Any]:
        """Calls run, and describes what the steps that hide their columns gave meanwhile, leaving out their numbers."""
        return []

    def predict(self, data: Any, parameters: dict[str, Any]) -> Results:
        """Takes a DataFrame, an array or texts. It returns `prediction`, and `probabilities` if the model has them."""
        raise NotImplementedError


def _classify(scores: Any, classes: Any, exclusive: bool) -> Results:
    """Does with a booster's probabilities what the libraries' scikit-learn classes do."""
    if scores.ndim == 1:
        return {"prediction": classes[(scores > 0.5).astype(int)], "probabilities": np.stack([1 - scores, scores], 1)}
    return {
        "prediction": classes[scores.argmax(1)] if exclusive else (scores > 0.5).astype(int),
        "probabilities": scores,
    }


class XGBoost(Saved):
    """as_estimator asks for what XGBClassifier or XGBRegressor would give, though neither saved the file."""

    def __init__(self, booster: Any, as_estimator: bool = False) -> None:
        self._booster = booster
        self.names, self.width = booster.feature_names, booster.num_features()
        learner = json.loads(booster.save_config())["learner"]
        self._objective = learner["objective"]["name"]
        self._linear = learner["gradient_booster"]["name"] == "gblinear"
        estimator = json.loads(booster.attr("scikit_learn") or "{}")
        # The estimators stop at the best iteration of early stopping, and a Booster uses every tree.
        best = booster.attr("best_iteration")
        self._range = (0, int(best) + 1) if best and (estimator or as_estimator) and not self._linear else (0, 0)
        by_objective = self._objective in ("binary:logistic", "multi:softprob", "multi:softmax")
        if estimator.get("_estimator_type", "classifier" if by_objective else "") == "classifier":
            count = max(int(learner["learner_model_param"]["num_class"]), 2)
            self.classes = np.array(estimator.get("classes_") or range(count))

    def trace(self, columns: Places) -> dict[str, Column]:
        kinds = self._booster.feature_types or [""] * len(columns)
        stored = None
        for place, (column, kind) in enumerate(zip(columns, kinds, strict=True)):
            if column and kind != "c":
                column.learn(NUMBER)
            elif column:
                if stored is None:
                    model = json.loads(self._booster.save_raw("json"))["learner"]["gradient_booster"]
                    stored = model.get("gbtree", model)["model"].get("cats", {}).get("enc", [])
                self._learn_categories(column, stored[place] if stored else {})
        return {}

    @staticmethod
    def _learn_categories(column: Column, stored: dict[str, Any]) -> None:
        column.used = column.closed = True
        if not stored.get("values"):
            column.lost = "XGBoost saves categories only since 3.1, and only those of a DataFrame"
        elif "offsets" not in stored:
            column.learn_categories(np.array(stored["values"], INDEX_TYPES[stored["type"]]), closed=True)
        elif all(0 <= byte < 128 for byte in stored["values"]):
            text = bytes(stored["values"]).decode()
            column.learn_categories([text[a:b] for a, b in itertools.pairwise(stored["offsets"])], closed=True)
        else:
            # It counts characters but stores bytes, so names are cut in the wrong places and the last is lost.
            column.lost = "XGBoost does not save categories whole unless they are ASCII"

    def predict(self, data: Any, parameters: dict[str, Any]) -> Results:
        margins = self.classes is not None and self._objective == "multi:softmax"
        if self._linear:
            import xgboost

            scores = self._booster.predict(
                xgboost.DMatrix(as_codes(data)), output_margin=margins, validate_features=False
            )
        else:
            kind = "margin" if margins else "value"
            scores = self._booster.inplace_predict(
                as_codes(data), iteration_range=self._range, predict_type=kind, validate_features=False
            )
        if margins:
            scores = np.exp(scores - scores.max(1, keepdims=True))
            scores /= scores.sum(1, keepdims=True)
        if self.classes is None:
            return {"prediction": scores}
        return _classify(scores, self.classes, self._objective.startswith("multi:"))


class LightGBM(Saved):
    underscored = True

    def __init__(self, booster: Any) -> None:
        self._booster, self.width = booster, booster.num_feature()
        names = booster.feature_name()
        self.names = None if names == [f"Column_{place}" for place in range(len(names))] else names
        self._text = booster.model_to_string(num_iteration=1)
        if self._line(r"objective=(\w+)") in ("binary", "multiclass", "multiclassova"):
            self.classes = np.arange(max(booster.num_model_per_iteration(), 2))

    def _line(self, pattern: str) -> str:
        found = re.search(f"^{pattern}", self._text, re.MULTILINE)
        return found[1] if found else ""

    def trace(self, columns: Places) -> dict[str, Column]:
        """The file lists the categories of each pandas categorical, but not which column that was.

        They are mostly the features that LightGBM treats as categorical. But an ordered categorical is treated as a
        number, and a column of integers may have been named as categorical. Then the two lists do not match.
        """
        lists = self._booster.pandas_categorical or []
        infos = self._line("feature_infos=(.*)").split()
        codes = {place: info.split(":") for place, info in enumerate(infos) if info != "none" and info[0] != "["}
        places = sorted({*codes, *map(int, re.findall(r"\d+", self._line(r"\[categorical_feature: ([\d,]*)\]")))})
        matched = len(places) == len(lists) and all(
            int(code) < len(values)
            for place, values in zip(places, lists, strict=True)
            for code in codes.get(place, ())
        )
        declared = [place for place, column in enumerate(columns) if column and column.categories is not None]
        if not matched or len(declared) == len(lists):
            places = declared
        if len(places) != len(lists) and all(columns):
            shown = "; ".join(json.dumps(values[:20], ensure_ascii=False) for values in lists)
            raise Unplaced(f"LightGBM saved {len(lists)} lists of categories, but not their columns: {shown}")
        saved = dict(zip(places, lists, strict=False))
        for place, column in enumerate(columns):
            if column and place in saved:
                column.learn_categories(saved[place])
            elif column:
                column.learn(NUMBER)
        return {}

    def predict(self, data: Any, parameters: dict[str, Any]) -> Results:
        scores = self._booster.predict(as_codes(data))
        return {"prediction": scores} if self.classes is None else _classify(scores, self.classes, True)


class Unplaced(Exception):
    """A model has categories, and does not say whose."""


class CatBoost(Saved):
    def __init__(self, model: Any) -> None:
        self._model, self.width = model, len(model.feature_names_)
        names = model.feature_names_
        self.names = None if names == [str(place) for place in range(len(names))] else names
        self._classifies = type(model).__name__ == "CatBoostClassifier" or len(model.classes_) > 0
        self.classes = model.classes_ if len(model.classes_) else None

    @classmethod
    def open(cls, path: str) -> "CatBoost":
        import catboost

        model = catboost.CatBoost().load_model(path)
        loss = model.get_all_params().get("loss_function", "")
        # The generic class gives raw scores, where these give labels, or the exponent for a loss such as Poisson.
        if model._is_classification_objective(loss):
            model = catboost.CatBoostClassifier().load_model(path)
        elif model._is_regression_objective(loss):
            model = catboost.CatBoostRegressor().load_model(path)
        return cls(model)

    def trace(self, columns: Places) -> dict[str, Column]:
        categorical, texts = set(self._model.get_cat_feature_indices()), set(self._model.get_text_feature_indices())
        for place, column in enumerate(columns):
            if column and (place in categorical or place in texts):
                # A category is hashed as text, so "7" is right for 7 too.
                column.learn(TEXT)
                column.objects = column.required = True
                column.knows_digits = functools.partial(self._knows_digits, place) if place in categorical else None
            elif column:
                column.learn(NUMBER)
        return {}

    def _knows_digits(self, place: int) -> bool:
        """CatBoost hashes True as "1", so the "True" of a CSV file would be a category that it has never seen."""
        hashes = self._one_hot.get(place, set())
        return bool(hashes) and hashes <= DIGIT_HASHES

    @functools.cached_property
    def _one_hot(self) -> dict[int, set[int]]:
        """Has the hashes that the trees test, for the columns with few categories. Only an export shows them."""
        if self._model.get_text_feature_indices() or self._model.get_embedding_feature_indices():
            return {}  # CatBoost cannot export these.
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.json")
            self._model.save_model(str(path), format="json")
            features = json.loads(path.read_bytes())["features_info"]["categorical_features"]
        return {feature["flat_feature_index"]: set(feature.get("values", ())) for feature in features}

    def predict(self, data: Any, parameters: dict[str, Any]) -> Results:
        if not self._classifies:
            return {"prediction": self._model.predict(data)}
        labels = self._model.predict(data, prediction_type="Class")
        return {
            "prediction": labels[:, 0] if labels.shape[1:] == (1,) else labels,
            "probabilities": self._model.predict(data, prediction_type="Probability"),
        }


def booster_in(model: Any) -> Saved | None:
    """Returns the booster that an object is or wraps, by its class's library, so that none need be installed."""
    libraries = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
    if "xgboost" in libraries:
        return XGBoost(model.get_booster() if hasattr(model, "get_booster") else model)
    if "lightgbm" in libraries:
        return LightGBM(getattr(model, "booster_", model))
    return CatBoost(model) if "catboost" in libraries else None
