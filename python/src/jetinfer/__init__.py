"""Calls the models of a jetinfer mesh.

with jetinfer.Client("http://127.0.0.1:8000") as client:
    print(client.model("digits").predict(image=Path("7.png"))["digit"])
"""

from . import errors
from ._client import Client, Model
from ._tasks import Status, Task
from ._values import File, Outputs
from .errors import Error

__all__ = ["Client", "Error", "File", "Model", "Outputs", "Status", "Task", "errors"]
