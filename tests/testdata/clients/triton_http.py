"""Calls the gateway at argv[1] with tritonclient's HTTP clients."""

import asyncio
import json
import sys

import ml_dtypes
import numpy as np
import tritonclient.http as http
import tritonclient.http.aio as aio
from tritonclient.utils import InferenceServerException, triton_to_np_dtype

ADDRESS, PATIENCE = sys.argv[1], 300
client = http.InferenceServerClient(ADDRESS, concurrency=4, connection_timeout=PATIENCE, network_timeout=PATIENCE)
SCORES = np.array([[0.125, 0.75, 0.25], [2, -1, 2]], dtype=np.float32)


def tensor(name, datatype, array, binary=True):
    return http.InferInput(name, list(array.shape), datatype).set_data_from_numpy(array, binary_data=binary)


def scores(array=SCORES, binary=True):
    return [tensor("scores", "FP32", array, binary)]


def refused(status, text, call, *args, **kwargs):
    try:
        call(*args, **kwargs)
    except InferenceServerException as error:
        assert error.status() == str(status) and text in error.message(), error
    else:
        raise AssertionError(f"no error with {text!r}")


def extremes(binary):
    """An array of each datatype, with the values that go wrong first."""
    arrays = {"BOOL": np.array([[True, False]]), "BYTES": np.array([["é\n".encode(), b""]], dtype=object)}
    for name in (f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)):
        limits = np.iinfo(triton_to_np_dtype(name))
        arrays[name] = np.array([[limits.min, limits.max]], dtype=limits.dtype)
    for name, dtype in {"FP16": np.float16, "BF16": ml_dtypes.bfloat16, "FP32": np.float32, "FP64": np.float64}.items():
        limits = ml_dtypes.finfo(dtype)
        arrays[name] = np.array([[limits.max, limits.tiny, 0.1] + [np.nan, -np.inf, -0.0] * binary], dtype=dtype)
    if binary:
        arrays["BYTES"][0, 1] = b"\xff\xfe"
    return arrays


def check_echo(arrays, binary):
    # The client itself sends BF16 only as binary.
    inputs = [tensor(f"in_{name}", name, array, binary or name == "BF16") for name, array in arrays.items()]
    outputs = None if binary else [http.InferRequestedOutput(f"out_{name}", name == "BF16") for name in arrays]
    result = client.infer("echo", inputs, outputs=outputs)
    for name, array in arrays.items():
        got = result.as_numpy(f"out_{name}")
        assert (got.shape, got.dtype) == (array.shape, array.dtype), (name, got)
        assert ("data" in result.get_output(f"out_{name}")) == (not binary and name != "BF16"), name
        if name == "BYTES":
            assert [e if binary else e.encode() for e in got.ravel()] == list(array.ravel()), got
        else:
            assert got.tobytes() == array.tobytes(), (name, got, array)


def test_metadata():
    assert client.is_server_live() and client.is_server_ready()
    assert {"binary_tensor_data", "classification"} <= set(client.get_server_metadata()["extensions"])
    assert client.is_model_ready("mirror") and client.is_model_ready("mirror", "1")
    assert not client.is_model_ready("mirror", "2") and not client.is_model_ready("absent")
    assert client.get_model_metadata("mirror")["inputs"] == [{"name": "scores", "datatype": "FP32", "shape": [-1, -1]}]


def test_config_statistics_and_index():
    assert client.get_model_config("mirror")["max_batch_size"] == 8
    assert [entry["version"] for entry in client.get_inference_statistics("mirror")["model_stats"]] == ["1"]
    assert {"mirror", "stats"} <= {entry["name"] for entry in client.get_model_repository_index()}


def test_a_model_named_stats():
    assert client.is_model_ready("stats") and client.get_model_metadata("stats")["outputs"][0]["name"] == "same"
    assert [entry["name"] for entry in client.get_inference_statistics("stats")["model_stats"]] == ["stats"]
    assert {"mirror", "stats"} <= {entry["name"] for entry in client.get_inference_statistics()["model_stats"]}


def test_every_datatype():
    for binary in (True, False):
        check_echo(extremes(binary), binary)
        check_echo({name: array[:0] for name, array in extremes(binary).items()}, binary)


def test_non_finite_floats_in_json():
    sent = scores(np.array([[np.nan, np.inf, -np.inf, 1]], dtype=np.float32), binary=False)
    np.testing.assert_equal(client.infer("mirror", sent).as_numpy("same"), [[np.nan, np.inf, -np.inf, 1]])
    as_json = client.infer("mirror", sent, outputs=[http.InferRequestedOutput("same", binary_data=False)])
    np.testing.assert_equal(as_json.as_numpy("same"), [[np.nan, np.nan, np.nan, 1]])


def test_requested_outputs_and_parameters():
    outputs = [http.InferRequestedOutput("seen", binary_data=False), http.InferRequestedOutput("same")]
    parameters = {"k": 2**63 - 1, "lang": "en", "fast": True}
    result = client.infer("mirror", scores(), "1", outputs, "a-1", priority=1, timeout=10**8, parameters=parameters)
    assert result.get_response()["id"] == "a-1"
    assert [output["name"] for output in result.get_response()["outputs"]] == ["seen", "same"]
    assert json.loads(result.as_numpy("seen")[0]) == parameters
    np.testing.assert_equal(result.as_numpy("same"), SCORES)
    assert client.infer("mirror", scores(), outputs=outputs[1:]).as_numpy("seen") is None


def test_classification():
    best = [["0.750000:1", "0.250000:2"], ["2.000000:0", "2.000000:2"]]
    for model in ("mirror", "stats"):
        for binary in (True, False):
            result = client.infer(model, scores(), outputs=[http.InferRequestedOutput("same", binary, class_count=2)])
            assert result.as_numpy("same").astype(str).tolist() == best
    refused(400, "ranks", client.infer, "mirror", scores(), outputs=[http.InferRequestedOutput("seen", class_count=1)])


def test_compression():
    large = np.arange(1 << 19, dtype=np.float32).reshape(2, -1)
    for algorithm in ("gzip", "deflate"):
        both = {"request_compression_algorithm": algorithm, "response_compression_algorithm": algorithm}
        for array in (SCORES, large):
            np.testing.assert_equal(client.infer("mirror", scores(array), **both).as_numpy("same"), array)
        refused(404, "no model", client.infer, "absent", scores(), **both)


def test_sequences():
    def add(x, **flags):
        inputs = [tensor("x", "INT64", np.array([x]))]
        return client.infer("sum", inputs, sequence_id=2**63 + 1, **flags).as_numpy("total")[0]

    assert [add(1, sequence_start=True), add(2), add(3, sequence_end=True)] == [1, 3, 6]
    refused(409, "not open", add, 4)


def test_errors():
    refused(504, "", client.infer, "mirror", scores(), timeout=1)
    refused(400, "expected [-1, -1]", client.infer, "mirror", scores(SCORES[0]))
    refused(501, "shared memory", client.get_system_shared_memory_status)
    refused(501, "shared memory", client.unregister_cuda_shared_memory)
    refused(501, "trace", client.get_trace_settings)
    refused(501, "trace", client.update_trace_settings, "mirror", {"trace_rate": "1"})
    refused(501, "--log-level", client.get_log_settings)
    refused(501, "jetinfer push", client.load_model, "mirror", config="{}")


def test_async_infer():
    requests = [client.async_infer("mirror", scores(SCORES + i)) for i in range(4)]
    for i, request in enumerate(requests):
        np.testing.assert_equal(request.get_result().as_numpy("same"), SCORES + i)


def test_asyncio():
    async def run():
        async with aio.InferenceServerClient(ADDRESS, conn_timeout=PATIENCE) as client:
            assert await client.is_server_ready() and (await client.get_model_metadata("mirror"))["name"] == "mirror"
            large = np.ones((2, 1 << 15), dtype=np.float32)
            calls = [
                client.infer("mirror", scores(large), response_compression_algorithm=algorithm, outputs=outputs)
                for algorithm in (None, "gzip", "deflate")
                for outputs in (None, [aio.InferRequestedOutput("same", binary_data=False)])
            ]
            for result in await asyncio.gather(*calls):
                np.testing.assert_equal(result.as_numpy("same"), large)

    asyncio.run(run())


for name, test in list(globals().items()):
    if name.startswith("test_"):
        test()
client.close()
print("passed")
