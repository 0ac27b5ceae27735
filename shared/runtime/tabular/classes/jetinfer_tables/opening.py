"""Loads a saved file, with the library version that saved it."""

import importlib
from pathlib import Path
from typing import Any

from jetinfer_host.loading import ContractError

from . import neighbours
from .boosters import CatBoost, LightGBM, Saved, XGBoost, booster_in
from .estimators import Estimator, is_fitted
from .flows import PyFunc
from .survey import damaged

# These save their whole version.
PACKAGES = {"sklearn": "scikit-learn", "xgboost": "xgboost", "catboost": "catboost"}
WRITE_A_CLASS = "save one Pipeline that ends in a model, or add a model.py whose class loads the file"


def open_saved(settings: dict[str, Any]) -> Saved:
    """Takes what package tabular calls settings. The working directory is the model's folder."""
    name, kind = settings["file"], settings["format"]
    try:
        _check_versions(name, settings["versions"] or {})
        if kind == "mlflow":
            return PyFunc(str(Path(name).parent))
        if kind in ("pickle", "skops"):
            return _adopt(name, _unpickle(name, kind))
        return _open_booster(name, kind, settings["as_estimator"])
    except ModuleNotFoundError as error:
        module = (error.name or "").partition(".")[0]
        raise ContractError(
            f"{name} needs the module {error.name}; if that is your own, put {module}.py or {module}/ "
            "in the model's folder, and otherwise add its package to requirements.txt there"
        ) from None


def _check_versions(name: str, versions: dict[str, str]) -> None:
    for module, package in PACKAGES.items():
        if module in versions and (found := importlib.import_module(module).__version__) != versions[module]:
            raise ContractError(
                f"{name} was saved by {package} {versions[module]}, but the environment has {found}, which may give "
                f"other results; install {package}=={versions[module]} there, or save the model again with {found}"
            )


def _unpickle(name: str, kind: str) -> Any:
    neighbours.install(Path.cwd(), name)
    try:
        if kind == "pickle":
            import joblib

            return joblib.load(name)
        import skops.io

        # Whoever may push a model may run code, so there is nothing to withhold trust from.
        return skops.io.load(name, trusted=skops.io.get_untrusted_types(file=name))
    except neighbours.Unknown:
        raise
    except AttributeError as error:
        if isinstance(error.__context__, neighbours.Unknown):
            raise error.__context__ from None
        raise ContractError(
            f"{name} names something that its module lacks ({error}); put the .py file that defined it in the "
            "model's folder, or pin the version of its package that saved the model in requirements.txt"
        ) from None


def _adopt(name: str, model: Any) -> Saved:
    kind = type(model)
    if not is_fitted(model):
        raise ContractError(f"{name} holds a {kind.__name__} that has not been fitted; call fit before saving it")
    if not callable(getattr(model, "predict", None)):
        raise ContractError(f"{name} holds a {kind.__name__}, which has no predict; {WRITE_A_CLASS}")
    if kind.__module__ in ("xgboost.core", "lightgbm.basic", "catboost.core") and (booster := booster_in(model)):
        return booster
    return Estimator(model)


def _open_booster(name: str, kind: str, as_estimator: bool) -> Saved:
    library = importlib.import_module(kind)
    try:
        if kind == "xgboost":
            # Given a path, XGBoost goes by its extension, which is often not the format's.
            return XGBoost(library.Booster(model_file=bytearray(Path(name).read_bytes())), as_estimator)
        if kind == "lightgbm":
            # Reading it as text undoes Windows line ends, which would shift the offsets of its trees.
            return LightGBM(library.Booster(model_str=Path(name).read_text("utf-8")))
        return CatBoost.open(name)
    except Exception as error:
        raise damaged(name, str(error).partition("\n")[0][:300]) from None
