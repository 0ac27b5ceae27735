"""Follows each column through a scikit-learn estimator, up to the first step that shows what type it had.

scikit-learn saves the names of columns, but not their types. Those follow from what reads them: an encoder has kept
their values, a vectoriser takes text, and most other steps take only numbers. An imputer or "passthrough" hands a
column on. A step that is not known here hides what it reads, and plan.py then has to find out by trying, or to ask.
"""

import contextlib
from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd

from .boosters import Places, Results, Saved, booster_in
from .columns import FLOAT32, NUMBER, TEXT, Column

# Their steps treat each row by itself.
LIBRARIES = {"sklearn", "imblearn", "category_encoders", "feature_engine", "skrub"}
# These give their input unchanged to the fitted estimators in an attribute.
WRAPPERS = {
    "BaseSearchCV": "best_estimator_",
    "BaseThresholdClassifier": "estimator_",
    "CalibratedClassifierCV": "calibrated_classifiers_",
    "FrozenEstimator": "estimator",
    "OneVsOneClassifier": "estimators_",
    "OneVsRestClassifier": "estimators_",
    "SelfTrainingClassifier": "estimator_",
    "TransformedTargetRegressor": "regressor_",
    "_BaseHeterogeneousEnsemble": "estimators_",
    "_CalibratedClassifier": "estimator",
    "_MultiOutputEstimator": "estimators_",
}


def _is(step: Any, *names: str) -> bool:
    return any(kind.__name__ in names and kind.__module__.startswith("sklearn.") for kind in type(step).__mro__)


def _library(thing: Any) -> str:
    return str(getattr(thing, "__module__", "")).partition(".")[0]


def _passes(step: Any) -> bool:
    """A sampler of imbalanced-learn acts only in training."""
    if step is None or isinstance(step, str):
        return step != "drop"
    return hasattr(step, "fit_resample") or (_is(step, "FunctionTransformer") and step.func is None)


def _inner(step: Any) -> list[Any]:
    for name, attribute in WRAPPERS.items():
        if _is(step, name):
            inner = getattr(step, attribute, [])
            return inner if isinstance(inner, list | tuple) else [inner]  # type: ignore[return-value]
    return []


def _steps(model: Any) -> list[Any]:
    """Lists what a row meets in turn, along the first path."""
    if _is(model, "Pipeline"):
        return [each for _, step in model.steps for each in _steps(step)]
    if _is(model, "FeatureUnion") and not hasattr(model, "n_features_in_"):
        return _steps(model.transformer_list[0][1])[:1]
    if inner := _inner(model):
        return _steps(inner[0])
    return [] if _passes(model) and not hasattr(model, "n_features_in_") else [model]


def _columns_of(step: Any) -> tuple[list[str] | None, int | None]:
    if booster := booster_in(step):
        return booster.names, booster.width
    names = getattr(step, "feature_names_in_", None)
    return (None, getattr(step, "n_features_in_", None)) if names is None else (list(map(str, names)), len(names))


class Estimator(Saved):
    """Anything with scikit-learn's predict."""

    def __init__(self, model: Any) -> None:
        self._model = model.best_estimator_ if _is(model, "BaseSearchCV") else model
        self.classes = getattr(model, "classes_", None)
        self._hints: dict[str, Column] = {}
        self._hidden = False
        # The steps whose work is not known here.
        self._unknown: list[Any] = []
        for place, step in enumerate(_steps(model)):
            self.names, self.width = _columns_of(step)
            self.takes_texts = _is(step, "_VectorizerMixin")
            if self.width or self.takes_texts:
                self.names_are_hints = place > 0
                self.underscored = _library(type(step)) == "lightgbm"
                break
        if self.names is None and hasattr(model, "feature_names_in_") and not booster_in(model):
            self.names, self.width = _columns_of(model)

    def predict(self, data: Any, parameters: dict[str, Any]) -> Results:
        model = self._model
        if type(model).__name__ == "Pipeline" and _library(type(model)) == "sklearn":
            # Transforming is most of the work, and would otherwise be done for each output.
            for _, step in model.steps[:-1]:
                data = data if step is None or isinstance(step, str) else step.transform(data)
            model = model.steps[-1][1]
        if not hasattr(model, "predict_proba"):
            return {"prediction": model.predict(data)}
        # A step may change its input in place.
        labels = np.asarray(model.predict(data.copy() if self.custom else data))
        if _library(type(model)) == "catboost" and labels.shape[1:] == (1,):
            labels = labels[:, 0]
        return {"prediction": labels, "probabilities": model.predict_proba(data)}

    def trace(self, columns: Places) -> dict[str, Column]:
        self._follow(self._model, columns)
        return self._hints

    def watch(self, run: Callable[[], Any]) -> list[Any]:
        seen = []

        def spy(transform: Callable[..., Any]) -> Callable[..., Any]:
            def call(*arguments: Any, **options: Any) -> Any:
                result = transform(*arguments, **options)
                seen.append(_outline(result))
                return result

            return call

        with contextlib.ExitStack() as stack:
            for step in {id(step): step for step in self._unknown}.values():
                if hasattr(step, "transform") and hasattr(step, "__dict__"):
                    stack.enter_context(mock.patch.object(step, "transform", spy(step.transform)))
            run()
        return seen

    def _follow(self, step: Any, columns: Places) -> Places:
        """Returns the columns that come out of a step as they went in, in their places. It may return none for none."""
        if _passes(step):
            return columns
        if isinstance(step, str):
            return []
        if not any(columns) and not _is(step, "Pipeline"):
            columns = self._hint(step)
        if (booster := booster_in(step)) is not None:
            if any(columns):
                booster.trace(columns)
            return []
        if _is(step, "Pipeline"):
            for _, each in step.steps:
                columns = self._follow(each, columns)
            return columns
        if _library(type(step)) != "sklearn":
            self.custom |= _library(type(step)) not in LIBRARIES
            self._unknown.append(step)
            return self._hide(columns)
        if _is(step, "ColumnTransformer"):
            return self._follow_parts(step, columns)
        if _is(step, "FeatureUnion"):
            for _, part in step.transformer_list:
                self._hide(self._follow(part, columns))
            return []
        if inner := _inner(step):
            for each in inner:
                self._follow(each, columns)
            if _is(step, "_BaseStacking"):
                # With passthrough, it reads every column after the others' results, even one that they all drop.
                results = [None] * (step.final_estimator_.n_features_in_ - len(columns)) if step.passthrough else []
                self._follow(step.final_estimator_, [*results, *columns] if step.passthrough else [])
            return []
        return self._read(step, columns)

    def _hide(self, columns: Places) -> Places:
        for column in filter(None, columns):
            column.used = self._hidden = True
        return []

    def _hint(self, step: Any) -> Places:
        """Behind a step that hides them, columns often go on under their names."""
        names = _columns_of(step)[0] if self._hidden and not self._hints else None
        self._hints |= {name: Column(name) for name in names or ()}
        return [self._hints[name] for name in names or ()]

    def _follow_parts(self, step: Any, columns: Places) -> Places:
        outputs: list[Column | None] = [None] * max(place.stop for place in step.output_indices_.values())
        for name, part, _ in step.transformers_:
            places = step._transformer_to_input_indices[name]
            if len(places) == 0:
                continue
            passed = self._follow(part, [columns[place] if columns else None for place in places])
            target = step.output_indices_[name]
            if len(passed) == target.stop - target.start:
                outputs[target] = passed
            else:
                self._hide(passed)
        return outputs

    def _read(self, step: Any, columns: Places) -> Places:
        """Is _follow for a step of scikit-learn's that holds no others."""
        if _is(step, "FunctionTransformer") and not isinstance(step.func, np.ufunc):
            self._unknown.append(step)
            self.custom = True
            return self._hide(columns)
        if _is(getattr(step, "estimator", None), "Pipeline"):
            self.custom = True
            return self._hide(columns)
        if not any(columns):
            return []
        if _is(step, "SimpleImputer"):
            return _impute(step, columns)
        if _is(step, "_BaseEncoder"):
            for column, values in zip(columns, step.categories_, strict=True):
                if column:
                    column.learn_values(values)
            return []
        if _is(step, "DictVectorizer", "FeatureHasher", "DummyClassifier", "DummyRegressor"):
            return self._hide(columns)
        if _is(step, "SelectorMixin"):  # It does not look at the values when it transforms.
            kept = step.get_support()
            for column in filter(None, (c for c, keeps in zip(columns, kept, strict=True) if not keeps)):
                column.learn(NUMBER)
            return [column for column, keeps in zip(columns, kept, strict=True) if keeps]
        if _is(step, "BaseHistGradientBoosting") and getattr(step, "_preprocessor", None) is not None:
            categorical = [c for c, is_one in zip(columns, step.is_categorical_, strict=True) if is_one]
            self._read(step._preprocessor.named_transformers_["encoder"], categorical)
        narrow = getattr(getattr(step, "cluster_centers_", None), "dtype", None) == np.float32
        for column in filter(None, columns):
            column.learn(TEXT if _is(step, "_VectorizerMixin") else FLOAT32 if narrow else NUMBER)
        return []


def _outline(value: Any) -> Any:
    """Keeps the shape, the keys and the texts of what a step gave."""
    if isinstance(value, np.ndarray | pd.DataFrame | pd.Series):
        value = np.asarray(value, object).tolist()
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, list | tuple):
        return [_outline(item) for item in value]
    return value if isinstance(value, str) else None


def _impute(step: Any, columns: Places) -> Places:
    fitted = getattr(step, "_fit_dtype", step.statistics_.dtype)
    kept = []
    for column, statistic in zip(columns, step.statistics_, strict=True):
        empty = isinstance(statistic, float) and np.isnan(statistic)
        if not empty or getattr(step, "keep_empty_features", False):
            kept.append(column)
        if column is None:
            continue
        if fitted.kind != "O" or empty:
            column.learn(FLOAT32 if fitted == np.float32 else NUMBER)
            continue
        column.used = column.objects = True
        if step.missing_values is None:
            column.missing = None
        if step.strategy == "most_frequent":
            column.learn(TEXT if isinstance(statistic, str) else NUMBER)
    return kept + [None] * (len(step.indicator_.features_) if step.add_indicator else 0)


def is_fitted(model: Any) -> bool:
    """Gives other libraries' models the benefit of the doubt."""
    if _library(type(model)) != "sklearn":
        return True
    last = _steps(model)[-1:] or [model]
    return _library(type(last[0])) != "sklearn" or any(name.endswith("_") for name in vars(last[0]))
