"""Loads, unloads and uses shared memory through tritonclient. argv has the HTTP and gRPC addresses, and three keys."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import numpy as np
import tritonclient.grpc as grpc
import tritonclient.http as http
from tritonclient.utils import InferenceServerException, shared_memory

OPERATOR, CLIENT, SCRAPER = ({"authorization": f"Bearer {key}"} for key in sys.argv[3:6])
X = np.arange(8, dtype=np.float32).reshape(2, 4)


@contextmanager
def fails(status: str, text: str) -> Iterator[None]:
    """status has that of HTTP and that of gRPC."""
    try:
        yield
    except InferenceServerException as error:
        assert error.status().removeprefix("StatusCode.") in status.split() and text in error.message(), error
    else:
        raise AssertionError(f"expected {status}")


def check_loading(api: ModuleType, client: Any) -> None:
    about = client.get_server_metadata(headers=CLIENT)
    assert (about["name"] if api is http else about.name) == "triton"
    x = api.InferInput("x", X.shape, "FP32").set_data_from_numpy(X)
    with fails("403 PERMISSION_DENIED", "operator"):
        client.unload_model("double", headers=CLIENT)
    for change in (client.load_model, client.unload_model):
        with fails("403 PERMISSION_DENIED", "unload: true"):
            change("double", headers=SCRAPER)
    with fails("404 NOT_FOUND", 'did you mean "double"'):
        client.load_model("doubel", headers=OPERATOR)
    with fails("501 UNIMPLEMENTED", '"config"'):
        client.load_model("double", headers=OPERATOR, config="{}", files={"file:1/model.onnx": b"x"})
    client.unload_model("double", headers=OPERATOR)
    assert not client.is_model_ready("double", headers=CLIENT)
    with fails("404 NOT_FOUND", 'Request for unknown model: model "double" is unloaded'):
        client.infer("double", [x], headers=dict(CLIENT))
    client.load_model("double", headers=OPERATOR)
    assert client.is_model_ready("double", headers=CLIENT)
    np.testing.assert_equal(client.infer("double", [x], headers=dict(CLIENT)).as_numpy("y"), 2 * X)


def check_shared_memory(api: ModuleType, client: Any, key: str, handle: Any) -> None:
    def call(
        source: tuple[str, int, int] | None, target: tuple[str, int, int] | None, headers: dict[str, str] = CLIENT
    ) -> Any:
        x, y = api.InferInput("x", X.shape, "FP32"), api.InferRequestedOutput("y")
        x.set_shared_memory(*source) if source else x.set_data_from_numpy(X)
        if target:
            y.set_shared_memory(*target)
        return client.infer("double", [x], outputs=[y], headers=dict(headers))  # It adds to them.

    client.unregister_system_shared_memory(headers=CLIENT)
    client.unregister_cuda_shared_memory(headers=CLIENT)
    client.register_system_shared_memory("my data", key, 96, offset=32, headers=CLIENT)
    assert key in str(client.get_system_shared_memory_status("my data", headers=CLIENT))
    assert key not in str(client.get_system_shared_memory_status(headers=OPERATOR))
    source, target = ("my data", 32, 0), ("my data", 64, 32)
    for given in (source, None):
        shared_memory.set_shared_memory_region(handle, [X, np.zeros(16, np.float32)], offset=32)
        output = call(given, target).get_output("y")
        assert list(output["shape"] if api is http else output.shape) == [2, 4]
        np.testing.assert_equal(shared_memory.get_contents_as_numpy(handle, np.float32, [2, 4], offset=64), 2 * X)
    np.testing.assert_equal(call(source, None).as_numpy("y"), 2 * X)

    with fails("400 INVALID_ARGUMENT", 'output "y" takes 32 bytes'):
        call(source, ("my data", 31, 32))
    with fails("400 INVALID_ARGUMENT", '"x"'):
        call(("my data", 36, 0), None)
    with fails("400 INVALID_ARGUMENT", "do not lie within"):
        call(("my data", 32, 2**63 - 1), None)
    with fails("400 INVALID_ARGUMENT", "no shared memory region"):
        call(source, None, OPERATOR)
    with fails("403 PERMISSION_DENIED", "another key"):
        client.register_system_shared_memory("theirs", key, 8, headers=OPERATOR)
    with fails("501 UNIMPLEMENTED", "CUDA"):
        client.register_cuda_shared_memory("gpu", b"AAAA", 0, 8, headers=OPERATOR)
    client.unregister_system_shared_memory("my data", headers=CLIENT)
    with fails("404 NOT_FOUND", "my data"):
        client.get_system_shared_memory_status("my data", headers=CLIENT)


def main() -> None:
    key = f"/jetinfer-test-{os.getpid()}"
    handle = shared_memory.create_shared_memory_region("data", key, 128)
    try:
        for api, address in ((http, sys.argv[1]), (grpc, sys.argv[2])):
            client = api.InferenceServerClient(address)
            check_loading(api, client)
            if sys.platform == "linux":
                check_shared_memory(api, client, key, handle)
    finally:
        shared_memory.destroy_shared_memory_region(handle)
    print("passed")


main()
