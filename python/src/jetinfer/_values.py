"""Python values to the JSON of a Predict request, and back from an answer that was asked for with ?exact=true."""

import base64
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from ._plain import (
    DATATYPES,
    DTYPES,
    File,
    Outputs,
    as_array,
    as_file,
    for_json,
    labels,
    read_outputs,
    revive,
)
from .errors import Error, InvalidInput

__all__ = ["File", "Outputs", "decode", "dumps", "encode", "revive"]


def encode(inputs: Mapping[str, Any]) -> bytes:
    """Returns the body of a request. Files are read now, so the body can be sent again."""
    parts = [b"{"]
    for name, value in inputs.items():
        try:
            parts += (b"," if len(parts) > 1 else b"", dumps(name).encode(), b":", *_encode_value(value))
        except (TypeError, ValueError, RecursionError) as error:
            raise InvalidInput(f'input "{name}": {error}') from None
    return b"".join([*parts, b"}"])


def dumps(value: Any, *, allow_nan: bool = True) -> str:
    return json.dumps(value, default=for_json, allow_nan=allow_nan, ensure_ascii=False, separators=(",", ":"))


def _encode_value(value: Any) -> tuple[bytes, ...]:
    """Arrays and files can be large, so their base64 does not pass through the JSON encoder."""
    array = as_array(value)
    if array is not None and array.ndim > 0 and (datatype := DATATYPES.get((array.dtype.kind, array.itemsize))):
        data = np.ascontiguousarray(array, DTYPES[datatype]).reshape(-1).view(np.uint8)
        head = f'{{"datatype":"{datatype}","shape":{list(array.shape)},"b64":"'
        return head.encode(), base64.b64encode(data.data), b'"}'
    content = as_file(value)
    if isinstance(content, bytes):
        head = dumps({**labels(value), "b64": ""}).removesuffix('"}')
        return head.encode(), base64.b64encode(content), b'"}'
    return (dumps(value if content is None else content).encode(),)


def decode(body: bytes) -> Outputs:
    """Reads an answer, or one event of a stream."""
    try:
        answer = json.loads(body)
        outputs = read_outputs(answer["outputs"])
        outputs.version = answer["version"]
    except (ValueError, LookupError, TypeError, AttributeError):
        raise Error(f"this is not the answer of a jetinfer gateway: {body[:200]!r}") from None
    return outputs
