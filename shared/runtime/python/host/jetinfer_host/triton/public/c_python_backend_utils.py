"""Triton's native module. Models import it for the classes, mostly as type hints."""

from typing import Any

import triton_python_backend_utils


def __getattr__(name: str) -> Any:
    if hasattr(triton_python_backend_utils, name):
        return getattr(triton_python_backend_utils, name)
    raise AttributeError(f"jetinfer does not support c_python_backend_utils.{name}, which is internal to Triton")
