"""Answers a push's question about a model's file."""

import json
import os
from pathlib import Path
from typing import Any

from .. import failures, loading
from .signature import Signature


def describe(request: dict[str, Any]) -> dict[str, Any]:
    """Returns what package python reads as a description."""
    os.chdir(request["dir"])
    entry = request["entry"]
    try:
        if "triton" in request:
            from ..triton.model import complete_config, import_class

            config = complete_config(import_class(Path.cwd(), entry), request["triton"])
            return {"answer": json.loads(json.dumps(config, allow_nan=False))}
        if "source" in request:
            # A class that jetinfer ships describes a saved file in a way of its own.
            return {"answer": loading.import_source(request["source"]).Model.describe(request["question"])}
        module = loading.import_entry(Path.cwd(), entry, request["model"])
        if not isinstance(getattr(module, "Model", None), type):
            raise loading.ContractError(f"{entry} must define a class named Model")
        return Signature(module.Model, request["typed"]).describe()
    except loading.ContractError as error:
        return {"error": str(error)}
    except BaseException as error:
        return {"error": failures.describe(error), "raised": True}
