"""Runs the samples of model_warmup, before an instance takes work."""

from typing import Any

import numpy as np

from ..loading import ContractError
from ..wire import BYTES
from . import tensors
from .model import Model
from .requests import incoming
from .responses import Collector, ResponseSender


def warm_up(model: Model) -> None:
    for sample in model.config["model_warmup"]:
        for _ in range(max(sample["count"], 1) if sample["batch_size"] else 0):
            _run(model, sample)


def _run(model: Model, sample: dict[str, Any]) -> None:
    """As in Triton, a batch is that many requests of one row each."""
    collectors = [Collector() for _ in range(sample["batch_size"] if model.config["max_batch_size"] else 1)]
    raised: list[BaseException] = []

    def fail(error: BaseException) -> None:
        raised.append(error)
        for collector in collectors:
            collector.ended.set()

    requests = []
    for collector in collectors:
        inputs = [_input(model, name, given) for name, given in sample["inputs"].items()]
        requests.append(incoming(inputs, ResponseSender(collector, 0, model.outputs, model.decoupled), "", {}))
    model.execute(requests, fail)
    for collector in collectors:
        collector.ended.wait()
        if raised:
            raise raised[0]
        for response in collector.responses:
            if (error := response.error()) is not None:
                raise ContractError(f'the warm-up sample "{sample["name"]}" failed: {error.message()}')


def _input(model: Model, name: str, given: dict[str, Any]) -> tensors.Tensor:
    dims, datatype = given["dims"], tensors.BY_NAME.get(given["data_type"])
    if datatype is None or min(dims, default=0) < 0:
        raise ContractError(f'the warm-up input "{name}" needs a data_type, and dims without -1')
    for declared in model.config["input"]:
        if declared["name"] == name and "reshape" in declared:
            free = iter([size for size, dim in zip(dims, declared["dims"], strict=False) if dim == -1])
            dims = [next(free) if dim == -1 else dim for dim in declared["reshape"]["shape"]]
    shape = [1, *dims] if model.config["max_batch_size"] else dims
    if file := given.get("input_data_file"):
        return tensors.from_bytes(name, datatype, shape, (model.folder / "warmup" / file).read_bytes())
    if given.get("random_data") and datatype < BYTES:
        return tensors.Tensor(name, np.random.default_rng().uniform(0, 2, shape).astype(tensors.DTYPES[datatype]))
    return tensors.zeros(name, datatype, shape)
