"""Calls a gateway that has keys and TLS. Arguments: its gRPC address, its URL, its certificate, and three keys."""

import contextlib
import os
import queue
import sys

import numpy as np
import openai
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException

GRPC, URL, CERTIFICATE, OPERATOR, CLIENT, LIMITED = sys.argv[1:]


def bearer(key):
    return {"authorization": f"Bearer {key}"}


@contextlib.contextmanager
def fails(kind, *texts):
    try:
        yield
    except kind as error:
        assert all(text in str(error) for text in texts), error
    else:
        raise AssertionError(f"no error with {texts}")


client = triton.InferenceServerClient(GRPC, ssl=True, root_certificates=CERTIFICATE)
x = triton.InferInput("x", [1, 4], "FP32").set_data_from_numpy(np.ones((1, 4), np.float32))
assert client.is_server_live() and client.is_server_ready()
for headers in (None, bearer("wrong")):
    with fails(InferenceServerException, "UNAUTHENTICATED"):
        client.infer("double", [x], headers=headers)
    with fails(InferenceServerException, "UNAUTHENTICATED"):
        client.get_model_repository_index(headers=headers)
assert client.infer("double", [x], headers=bearer(CLIENT)).as_numpy("y").sum() == 8
with fails(InferenceServerException, "PERMISSION_DENIED", "operator"):
    client.get_inference_statistics("double", headers=bearer(CLIENT))
assert client.get_inference_statistics("double", headers=bearer(OPERATOR)).model_stats


def streamed(headers, requests):
    errors = queue.Queue()
    client.start_stream(lambda result, error: errors.put(str(error or "")), headers=headers)
    for _ in range(requests):
        with contextlib.suppress(InferenceServerException):  # The stream may have been refused already.
            client.async_stream_infer("double", [x])
    found = sorted(errors.get() for _ in range(requests))
    client.stop_stream()
    return found


assert "needs a key" in streamed(None, 1)[0]
# The key has a burst of 2, which streams and calls share.
first, second, third = streamed(bearer(LIMITED), 3)
assert first == second == "" and "requests a second" in third, (first, second, third)
with fails(InferenceServerException, "RESOURCE_EXHAUSTED", "try again in"):
    client.infer("double", [x], headers=bearer(LIMITED))

os.environ["SSL_CERT_FILE"] = CERTIFICATE
openai.OpenAI(base_url=URL + "/v1", api_key=CLIENT).models.list()
with fails(openai.AuthenticationError, "does not know that key"):
    openai.OpenAI(base_url=URL + "/v1", api_key="wrong").models.list()
with fails(openai.RateLimitError):
    openai.OpenAI(base_url=URL + "/v1", api_key=LIMITED, max_retries=0).models.list()
