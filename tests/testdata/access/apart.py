"""Checks over gRPC that clients are kept apart. Arguments: the address, an operator's key and two clients' keys."""

import queue
import sys

import numpy as np
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException

client = triton.InferenceServerClient(sys.argv[1])
OPERATOR, SHOP, LAB = ({"authorization": f"Bearer {key}"} for key in sys.argv[2:])


def add(model, headers, value, **flags):
    x = triton.InferInput("x", [1], "INT64").set_data_from_numpy(np.array([value]))
    try:
        return client.infer(model, [x], headers=headers, sequence_id=8, **flags).as_numpy("n")[0]
    except InferenceServerException as error:
        return error.status()


for model in ("sum", "wrapped"):
    assert add(model, SHOP, 100, sequence_start=True) == 100
    assert add(model, LAB, 1) == "StatusCode.FAILED_PRECONDITION"
    assert add(model, LAB, 200, sequence_start=True) == 200
    assert add(model, LAB, 1, sequence_end=True) == 201
    assert add(model, SHOP, 1, sequence_end=True) == 101


def failures(headers):
    """Gives the error of a call, of a request on a stream, and of a stream that errors end."""
    text = triton.InferInput("text", [1], "BYTES").set_data_from_numpy(np.array([b"raise"], object))
    errors = queue.Queue()
    try:
        client.infer("leaky", [text], headers=headers)
    except InferenceServerException as error:
        yield str(error)
    for more in ({}, {"triton_grpc_error": "true"}):
        client.start_stream(lambda result, error: errors.put(error), headers=headers | more)
        client.async_stream_infer("leaky", [text])
        yield str(errors.get())
        client.stop_stream()


assert ["private" in error for error in failures(OPERATOR)] == [True] * 3
assert ["failed" in error and "private" not in error for error in failures(SHOP)] == [True] * 3
reasons = str(client.get_model_repository_index(headers=SHOP))
assert "failed to load" in reasons and "private" not in reasons, reasons
