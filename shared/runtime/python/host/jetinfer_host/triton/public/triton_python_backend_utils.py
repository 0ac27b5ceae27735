"""What a model for Triton's Python backend imports. This one is jetinfer's own."""

import logging
import sys
from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np

from jetinfer_host import logs, wire
from jetinfer_host.triton import model, requests, responses, tensors
from jetinfer_host.triton.config import ModelConfig as ModelConfig
from jetinfer_host.triton.errors import TritonError as TritonError
from jetinfer_host.triton.errors import TritonModelException as TritonModelException
from jetinfer_host.triton.errors import unsupported
from jetinfer_host.triton.metrics import Metric as Metric
from jetinfer_host.triton.metrics import MetricFamily as MetricFamily
from jetinfer_host.triton.requests import InferenceRequest as InferenceRequest
from jetinfer_host.triton.requests import InferenceTrace as InferenceTrace
from jetinfer_host.triton.requests import PreferredMemory as PreferredMemory
from jetinfer_host.triton.responses import InferenceResponse as InferenceResponse
from jetinfer_host.triton.tensors import Tensor as Tensor

InferenceResponseSender = responses.ResponseSender

TRITONSERVER_REQUEST_FLAG_SEQUENCE_START = requests.START
TRITONSERVER_REQUEST_FLAG_SEQUENCE_END = requests.END
TRITONSERVER_REQUEST_RELEASE_ALL = requests.RELEASE_ALL
TRITONSERVER_REQUEST_RELEASE_RESCHEDULE = requests.RELEASE_RESCHEDULE
TRITONSERVER_RESPONSE_COMPLETE_FINAL = responses.FINAL
TRITONSERVER_MEMORY_CPU = requests.MEMORY_CPU
TRITONSERVER_MEMORY_GPU = requests.MEMORY_GPU

TRITON_STRING_TO_NUMPY: dict[str, Any] = {
    name: tensors.DTYPES[number].type for name, number in tensors.BY_NAME.items() if number != wire.BF16
} | {"TYPE_BOOL": bool}


class Logger:
    """Writes to the replica's log."""

    INFO, WARNING, ERROR, VERBOSE = logging.INFO, logging.WARNING, logging.ERROR, logging.DEBUG

    @staticmethod
    def log(message: str, level: int = INFO) -> None:
        logs.write(sys.stderr, level, str(message))

    @staticmethod
    def log_info(message: str) -> None:
        Logger.log(message, Logger.INFO)

    @staticmethod
    def log_warn(message: str) -> None:
        Logger.log(message, Logger.WARNING)

    @staticmethod
    def log_error(message: str) -> None:
        Logger.log(message, Logger.ERROR)

    @staticmethod
    def log_verbose(message: str) -> None:
        Logger.log(message, Logger.VERBOSE)


def get_input_tensor_by_name(inference_request: InferenceRequest, name: str) -> Tensor | None:
    return _named(inference_request.inputs(), name)


def get_output_tensor_by_name(inference_response: InferenceResponse, name: str) -> Tensor | None:
    return _named(inference_response.output_tensors(), name)


def _named(among: list[Tensor], name: str) -> Tensor | None:
    for tensor in among:
        if tensor.name() == name:
            return tensor
    return None


def get_input_config_by_name(model_config: Mapping[str, Any], name: str) -> Any:
    return next((each for each in model_config.get("input", ()) if each["name"] == name), None)


def get_output_config_by_name(model_config: Mapping[str, Any], name: str) -> Any:
    return next((each for each in model_config.get("output", ()) if each["name"] == name), None)


def using_decoupled_model_transaction_policy(model_config: Mapping[str, Any]) -> bool:
    return model.is_decoupled(model_config)


def get_model_dir() -> str:
    """Is the folder of the model's version."""
    return str(model.Model.version_folder)


def triton_string_to_numpy(triton_type_string: str) -> Any:
    return TRITON_STRING_TO_NUMPY[triton_type_string]


def triton_to_numpy_type(data_type: int) -> Any:
    return tensors.DTYPES[data_type].type if 0 < data_type <= wire.BYTES else None


def numpy_to_triton_type(data_type: Any) -> int | None:
    dtype = np.dtype(data_type)
    return wire.BYTES if dtype.kind == "S" else tensors.NUMBERS.get(dtype)


def serialize_byte_tensor(input_tensor: wire.Array) -> bytes | None:
    return tensors.join_elements(input_tensor) if input_tensor.dtype.kind in "OS" else None


def deserialize_bytes_tensor(encoded_tensor: Any) -> wire.Array:
    return wire.read_elements(bytes(encoded_tensor))


def load_model(*_args: Any, **_kwargs: Any) -> NoReturn:
    raise unsupported("load_model", "every model that has been pushed is loaded, so just call it")


def unload_model(*_args: Any, **_kwargs: Any) -> NoReturn:
    raise unsupported("unload_model", "an operator can remove the model, or let it scale to zero")


def is_model_ready(*_args: Any, **_kwargs: Any) -> NoReturn:
    raise unsupported("is_model_ready", "a call waits for its model to load, so just call it")
