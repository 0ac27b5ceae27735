"""Gives the outputs of Triton's fil backend, computed by the library that saved the forest."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np

from jetinfer_host.loading import Context, ContractError


class XGBoost:
    def __init__(self, file: Path, threads: int) -> None:
        import xgboost

        self._matrix = xgboost.DMatrix
        # Given a path, XGBoost goes by its extension, which is often not the format's.
        self._booster = xgboost.Booster({"nthread": threads}, model_file=bytearray(file.read_bytes()))
        learner = json.loads(self._booster.save_config())["learner"]
        self.features: int = self._booster.num_features()
        self.classes = max(int(learner["learner_model_param"]["num_class"]), 1)
        self._gives_labels = learner["objective"]["name"] == "multi:softmax"

    def margins(self, rows: Any) -> Any:
        return self._booster.inplace_predict(rows, predict_type="margin", validate_features=False)

    def scores(self, rows: Any) -> Any:
        if self._gives_labels:
            return _softmax(self.margins(rows))
        return self._booster.inplace_predict(rows, validate_features=False)

    def contributions(self, rows: Any) -> Any:
        matrix = self._matrix(rows, feature_types=self._booster.feature_types, enable_categorical=True)
        return self._booster.predict(matrix, pred_contribs=True, validate_features=False)


class LightGBM:
    def __init__(self, file: Path, threads: int) -> None:
        import lightgbm

        # Reading it as text undoes Windows line ends, which would shift the offsets of its trees.
        self._booster, self._threads = lightgbm.Booster(model_str=file.read_text("utf-8-sig")), threads
        self.features: int = self._booster.num_feature()
        self.classes: int = self._booster.num_model_per_iteration()

    def margins(self, rows: Any) -> Any:
        return self._booster.predict(rows, raw_score=True, num_threads=self._threads)

    def scores(self, rows: Any) -> Any:
        return self._booster.predict(rows, num_threads=self._threads)

    def contributions(self, rows: Any) -> Any:
        return self._booster.predict(rows, pred_contrib=True, num_threads=self._threads)


def _softmax(margins: Any) -> Any:
    powers = np.exp(margins - margins.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


class Model:
    def load(self, context: Context) -> None:
        given = context.parameters
        self._settings, name = given["settings"], given["file"]
        library = LightGBM if self._settings["type"] == "lightgbm" else XGBoost
        try:
            self._forest = library(context.dir / name, self._settings["threads"] or given["cpus"])
        except ImportError:
            raise
        except Exception as error:
            reason = str(error).partition("\n")[0][:300]
            raise ContractError(f"{library.__name__} cannot read {name}: {reason}; check model_type") from None
        features = self._forest.features
        if (width := given["inputs"][0]["shape"][1]) not in (features, -1):
            raise ContractError(f"{name} has {features} features, but config.pbtxt gives input__0 {width}")
        # The shape of one row of each output, as declared.
        self._shapes: dict[str, list[int]] = {output["name"]: output["shape"][1:] for output in given["outputs"]}
        for output, values in self._compute(np.zeros((1, features), np.float32)).items():
            try:
                self._shapes[output] = list(values.reshape(self._shapes[output]).shape)
            except ValueError:
                raise ContractError(
                    f"with these parameters {name} gives {values.size} values of {output} for each row, "
                    f"which do not fit the dims {self._shapes[output]} in config.pbtxt"
                ) from None

    def predict(self, inputs: dict[str, Any]) -> dict[str, Any]:
        rows = inputs["input__0"]
        if rows.shape[1] != self._forest.features:
            raise ValueError(f"a row of input__0 must have {self._forest.features} features, not {rows.shape[1]}")
        if len(rows) == 0:
            return {name: np.zeros((0, *shape), np.float32) for name, shape in self._shapes.items()}
        return {name: values.reshape(len(rows), *self._shapes[name]) for name, values in self._compute(rows).items()}

    def _compute(self, rows: Any) -> dict[str, Any]:
        ways = {"output__0": self._answer, "treeshap_output": self._forest.contributions}
        return {name: ways[name](rows).astype(np.float32) for name in self._shapes}

    def _answer(self, rows: Any) -> Any:
        classifier, probabilities = self._settings["classifier"], self._settings["probabilities"]
        if self._forest.classes > 1 and probabilities:
            # FIL does this whatever the objective, also for one class against the rest.
            return _softmax(self._forest.margins(rows))
        scores = self._forest.scores(rows).astype(np.float32)
        if not classifier:
            return scores
        if self._forest.classes > 1:
            return scores.argmax(1)
        if not probabilities:
            return scores > np.float32(self._settings["threshold"])
        # The declared dims say whether both classes are wanted, or only the positive one.
        both = scores.ndim == 1 and math.prod(self._shapes["output__0"]) != 1
        return np.stack([1 - scores, scores], 1) if both else scores
