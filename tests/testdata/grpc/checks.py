"""Calls a mesh with tritonclient. Arguments: the gRPC and HTTP addresses, the control folder, and the checks to run."""

import asyncio
import contextlib
import json
import os
import queue
import signal
import sys
import time
import urllib.request
from pathlib import Path

import grpc
import numpy as np
import tritonclient.grpc as triton
import tritonclient.grpc.aio
import tritonclient.http
from google.protobuf import json_format
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException, np_to_triton_dtype, triton_to_np_dtype

GRPC, HTTP, CONTROL = sys.argv[1], sys.argv[2], Path(sys.argv[3])
client = triton.InferenceServerClient(GRPC)
web = tritonclient.http.InferenceServerClient(HTTP, network_timeout=300)
stub = service_pb2_grpc.GRPCInferenceServiceStub(grpc.insecure_channel(GRPC))
ROWS = np.array([[1, 3, 2], [6, 5, 4]], np.float32)

TYPED = {
    "BOOL": ("bool", [True, False]),
    **{f"INT{n}": ("int64" if n == 64 else "int", [-(2 ** (n - 1)), 2 ** (n - 1) - 1]) for n in (8, 16, 32, 64)},
    **{f"UINT{n}": ("uint64" if n == 64 else "uint", [0, 2**n - 1]) for n in (8, 16, 32, 64)},
    "FP32": ("fp32", [np.nan, -np.inf]),
    "FP64": ("fp64", [0.1, 1e300]),
    "BYTES": ("bytes", [b"", "é".encode()]),
}


def tensor(name, array, datatype=None):
    made = triton.InferInput(name, array.shape, datatype or np_to_triton_dtype(array.dtype))
    made.set_data_from_numpy(array)
    return made


def number(name, value):
    return [tensor(name, np.array([value], np.int64))]


def message(model, name, value, /, **parameters):
    """Is a request as a client that was generated from the .proto makes it."""
    request = service_pb2.ModelInferRequest(model_name=model, id=str(value))
    request.inputs.add(name=name, datatype="INT64", shape=[1]).contents.int64_contents.append(value)
    for key, given in parameters.items():
        setattr(request.parameters[key], {bool: "bool", int: "int64", str: "string"}[type(given)] + "_param", given)
    return request


def first_number(streamed):
    assert not streamed.error_message, streamed
    return int(np.frombuffer(streamed.infer_response.raw_output_contents[0], np.int64)[0])


@contextlib.contextmanager
def fails(code, text):
    try:
        yield
    except InferenceServerException as error:
        assert error.status().endswith(code) and text in error.message(), error
    except grpc.RpcError as error:
        assert error.code().name == code and text in error.details(), error
    else:
        raise AssertionError(f"no {code}: {text}")


def until(holds):
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)


def records(name):
    path = CONTROL / name
    return path.read_text().split() if path.exists() else []


def in_flight(model):
    with urllib.request.urlopen(f"http://{HTTP}/api/queues") as answer:
        return next(queues["in_flight"] for queues in json.load(answer)["queues"] if queues["model"] == model)


@contextlib.contextmanager
def stream(**options):
    """Gives a function that reads the next (result, error)."""
    answers = queue.Queue()
    client.start_stream(lambda result, error: answers.put((result, error)), **options)
    yield answers.get
    client.stop_stream()
    assert answers.empty(), answers.get()


def is_final(result):
    return result.get_response().parameters["triton_final_response"].bool_param


def check_metadata():
    assert client.is_server_live() and client.is_server_ready()
    assert client.get_server_metadata(as_json=True) == web.get_server_metadata()
    assert client.is_model_ready("double") and client.is_model_ready("double", "1")
    assert not client.is_model_ready("absent") and not client.is_model_ready("double", "2")
    assert not client.is_model_ready("broken")
    metadata = client.get_model_metadata("double")
    assert (metadata.name, metadata.versions, metadata.platform) == ("double", ["1"], "onnx")
    assert [(t.name, t.datatype, t.shape) for t in metadata.inputs] == [("x", "FP32", [-1, -1])]
    with fails("NOT_FOUND", 'did you mean "double"'):
        client.get_model_metadata("doubel")
    with fails("UNIMPLEMENTED", "jetinfer push"):
        client.load_model("double", config="{}", files={"file:1/model.onnx": bytes(1 << 20)})
    with fails("UNIMPLEMENTED", "tensors travel in the messages"):
        client.get_system_shared_memory_status()


def check_config():
    configs = {}
    for name in ("noop", "centre", "lookup", "twice", "counter", "total", "echo"):
        config = configs[name] = web.get_model_config(name)
        assert (
            json_format.ParseDict(config, triton.model_config_pb2.ModelConfig()) == client.get_model_config(name).config
        )
        metadata, rows = web.get_model_metadata(name), [-1] if config["max_batch_size"] else []
        for side in ("input", "output"):
            assert [(t["name"], t["data_type"].replace("STRING", "BYTES"), rows + t["dims"]) for t in config[side]] == [
                (t["name"], "TYPE_" + t["datatype"], t["shape"]) for t in metadata[side + "s"]
            ], config
        assert config["model_transaction_policy"] == {"decoupled": name == "counter"}
    kinds = ("dynamic_batching", "sequence_batching", "ensemble_scheduling")
    schedulers = {name: key for name, config in configs.items() for key in kinds if key in config}
    assert schedulers == dict(zip(("noop", "total", "twice"), kinds, strict=True)), schedulers
    assert configs["noop"]["input"][0]["dims"] == [4] and configs["noop"]["max_batch_size"] > 0
    assert configs["centre"]["max_batch_size"] == 0, "its rows depend on each other"
    assert configs["twice"]["max_batch_size"] == configs["noop"]["max_batch_size"]
    assert configs["twice"]["ensemble_scheduling"]["step"] == [
        {"model_name": "noop", "model_version": 1, "input_map": {"x": "x"}, "output_map": {"y": "a.y"}},
        {"model_name": "double", "model_version": -1, "input_map": {"x": "a.y"}, "output_map": {"y": "y"}},
    ]
    with fails("404", "no version 9"):
        web.get_model_config("noop", "9")


def check_index():
    index = web.get_model_repository_index()
    assert [(m["name"], m["version"], m["state"], m["reason"]) for m in index] == [
        (m.name, m.version, m.state, m.reason) for m in client.get_model_repository_index().models
    ]
    unready = [m for m in index if m["state"] != "READY"]
    assert [(m["name"], m["state"]) for m in unready] == [("broken", "UNAVAILABLE")] and unready[0]["reason"]
    assert len(stub.RepositoryIndex(service_pb2.RepositoryIndexRequest(ready=True)).models) == len(index) - 1


def check_statistics():
    for _ in range(3):
        client.infer("noop", [tensor("x", np.ones((2, 4), np.float32))])
    (stats,) = web.get_inference_statistics("noop", "1")["model_stats"]
    assert (stats["name"], stats["version"], stats["inference_count"], stats["execution_count"]) == ("noop", "1", 6, 3)
    counts = {key: timed["count"] for key, timed in stats["inference_stats"].items()}
    ran = dict.fromkeys(("success", "queue", "compute_input", "compute_infer", "compute_output"), 3)
    assert counts == ran | {"fail": 0, "cache_hit": 0, "cache_miss": 0}, stats
    assert stats["last_inference"] > 0 and stats["inference_stats"]["success"]["ns"] > 0
    (same,) = client.get_inference_statistics("noop").model_stats
    assert (same.inference_count, same.inference_stats.success.count) == (6, 3)
    names = [m["name"] for m in web.get_model_repository_index()]
    assert [s["name"] for s in web.get_inference_statistics()["model_stats"]] == names
    assert [s.name for s in client.get_inference_statistics().model_stats] == names
    with fails("NOT_FOUND", "absent"):
        client.get_inference_statistics("absent")


def check_datatypes():
    values = {name: given for name, (_, given) in TYPED.items()} | {"FP16": [0.5, 65504], "BF16": [1.5, -2]}
    for size in (2, 0):
        arrays = {name: np.array(given[:size], triton_to_np_dtype(name)) for name, given in values.items()}
        result = client.infer("echo", [tensor("in_" + name, array, name) for name, array in arrays.items()])
        for name, array in arrays.items():
            assert repr(result.as_numpy("out_" + name).tolist()) == repr(array.tolist()), name

    request = service_pb2.ModelInferRequest(model_name="echo")
    for name in ("FP16", "BF16"):
        request.inputs.add(name="in_" + name, datatype=name, shape=[0])
    for name, (field, given) in TYPED.items():
        contents = request.inputs.add(name="in_" + name, datatype=name, shape=[2]).contents
        getattr(contents, field + "_contents").extend(given)
    result = triton.InferResult(stub.ModelInfer(request))
    for name, (_, given) in TYPED.items():
        assert repr(result.as_numpy("out_" + name).tolist()) == repr(given), name

    int8 = next(t for t in request.inputs if t.datatype == "INT8")
    int8.contents.int_contents[1] = 128
    with fails("INVALID_ARGUMENT", "element 1 is 128, which INT8 cannot hold"):
        stub.ModelInfer(request)
    request.inputs[0].contents.fp32_contents.append(1)
    with fails("INVALID_ARGUMENT", "FP16, which has no field in contents"):
        stub.ModelInfer(request)


def check_infer():
    for compression in (None, "gzip", "deflate"):
        result = client.infer("double", [tensor("x", ROWS)], request_id="mine", compression_algorithm=compression)
        response = result.get_response()
        assert (response.id, response.model_name, response.model_version) == ("mine", "double", "1")
        assert (result.as_numpy("y") == 2 * ROWS).all()
    large = np.ones((2, 700_000), np.float32)  # more than gRPC takes by default
    assert (client.infer("double", [tensor("x", large)]).as_numpy("y") == 2).all()
    best = client.infer("double", [tensor("x", ROWS)], outputs=[triton.InferRequestedOutput("y", class_count=2)])
    assert best.as_numpy("y").tolist() == [[b"6.000000:1", b"4.000000:2"], [b"12.000000:0", b"10.000000:1"]]
    outputs = [triton.InferRequestedOutput(name) for name in ("replica", "n")]
    result = client.infer("same", number("x", 2), outputs=outputs, parameters={"factor": 3}, priority=1)
    assert [t.name for t in result.get_response().outputs] == ["replica", "n"] and result.as_numpy("n") == [6]
    traced = {"traceparent": "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01", "tracestate": "mine=1"}
    assert client.infer("lookup", number("index", 1), headers=traced).as_numpy("value") == [20]


def check_refusals():
    with fails("INVALID_ARGUMENT", "has datatype INT64, expected FP32"):
        client.infer("double", number("x", 1))
    with fails("NOT_FOUND", "no version 2"):
        client.infer("double", [tensor("x", ROWS)], model_version="2")
    with fails("INVALID_ARGUMENT", 'no output "z"'):
        client.infer("double", [tensor("x", ROWS)], outputs=[triton.InferRequestedOutput("z")])
    with fails("INTERNAL", "a bug"):
        client.infer("same", number("x", 1), parameters={"do": "raise"})
    with fails("UNIMPLEMENTED", "ModelStreamInfer"):
        client.infer("counter", number("count", 1))
    with fails("FAILED_PRECONDITION", "sequence_start"):
        client.infer("total", number("x", 1), sequence_id=404)
    for compression in (None, "deflate"):
        with fails("RESOURCE_EXHAUSTED", str(8 << 20)):
            client.infer("double", [tensor("x", np.ones((3, 1 << 20), np.float32))], compression_algorithm=compression)
    shared = triton.InferInput("x", [1, 1], "FP32")
    shared.set_shared_memory("region", 4)
    with fails("UNIMPLEMENTED", "shared memory"):
        client.infer("double", [shared])

    request = message("same", "x", 1)
    request.raw_input_contents.append(bytes(7))
    with fails("INVALID_ARGUMENT", "one or the other"):
        stub.ModelInfer(request)
    request.inputs[0].ClearField("contents")
    with fails("INVALID_ARGUMENT", "takes 8 bytes, but 7"):
        stub.ModelInfer(request)
    request.raw_input_contents.append(bytes(8))
    with fails("INVALID_ARGUMENT", "1 inputs but 2 raw_input_contents"):
        stub.ModelInfer(request)
    request = message("same", "x", 1)
    request.inputs[0].contents.int_contents.append(1)
    failed = stub.ModelInfer.future(request)
    assert "goes in int64_contents" in failed.details()
    assert ("jetinfer-code", "invalid_input") in failed.trailing_metadata()
    swelling = service_pb2.ModelInferRequest.FromString(200_000 * b"\x2a\x00")  # inputs with nothing in them
    with fails("INTERNAL", "400000 bytes would take about 32000000 in memory"):
        stub.ModelInfer(swelling)


def check_deadlines():
    held = {"name": "deadline", "hold": True}
    waiting = stub.ModelInfer.future(message("same", "x", 1, **held))
    until(lambda: records("deadline"))
    waiting.cancel()
    until(lambda: in_flight("same") == 0)
    with fails("DEADLINE_EXCEEDED", "did not answer within"):
        client.infer("same", number("x", 1), parameters=held, timeout=50_000)
    with fails("DEADLINE_EXCEEDED", ""):
        client.infer("same", number("x", 1), parameters=held, client_timeout=0.05)
    until(lambda: in_flight("same") == 0)
    (CONTROL / "deadline.go").touch()


def check_asyncio():
    async def requests():
        for i in range(5):
            yield {"model_name": "same", "inputs": number("x", i)}

    async def calls():
        async with tritonclient.grpc.aio.InferenceServerClient(GRPC) as aio:
            results = await asyncio.gather(*(aio.infer("double", [tensor("x", i * ROWS)]) for i in range(20)))
            assert all((result.as_numpy("y") == 2 * i * ROWS).all() for i, result in enumerate(results))
            assert [result.as_numpy("n")[0] async for result, _ in aio.stream_infer(requests())] == list(range(5))

    asyncio.run(calls())


def check_stream_order():
    with stream() as read:
        client.async_stream_infer("same", number("x", 1), request_id="slow", parameters={"name": "slow", "hold": True})
        client.async_stream_infer("absent", number("x", 2), request_id="wrong")
        client.async_stream_infer("total", number("x", 3), sequence_id=1, sequence_start=True, request_id="fast")
        client.async_stream_infer("total", number("x", 4), sequence_id=1, parameters={"name": "fast"})
        until(lambda: records("fast"))
        (CONTROL / "slow.go").touch()
        slow, wrong, fast, last = (read() for _ in range(4))
    assert slow[0].get_response().id == "slow" and is_final(slow[0])
    assert 'no model "absent"' in wrong[1].message()
    assert fast[0].get_response().id == "fast" and last[0].as_numpy("n") == [7]

    (failed,) = stub.ModelStreamInfer(iter([message("absent", "x", 5)]))
    assert failed.infer_response.id == "5"
    assert failed.infer_response.parameters["jetinfer-code"].string_param == "not_found"
    requests = iter([message("same", "x", 1), message("absent", "x", 2)])
    answers = stub.ModelStreamInfer(requests, metadata=[("triton_grpc_error", "true")])
    assert first_number(next(answers)) == 1
    with fails("NOT_FOUND", "absent"):
        next(answers)


def check_sequences():
    with stream() as read:
        for i in range(1, 21):
            for name, x in ((7, i), ("text", -i)):
                client.async_stream_infer(
                    "total", number("x", x), sequence_id=name, sequence_start=i == 1, sequence_end=i == 20
                )
        totals = [read()[0].as_numpy("n")[0] for _ in range(40)]
    assert totals == [sign * i * (i + 1) // 2 for i in range(1, 21) for sign in (1, -1)]


def check_streaming_model():
    with stream() as read:
        client.async_stream_infer("counter", number("count", 40), request_id="a", enable_empty_final_response=True)
        results = [read()[0] for _ in range(41)]
        assert [result.as_numpy("n")[0] for result in results[:40]] == list(range(40))
        assert [is_final(result) for result in results] == 40 * [False] + [True]
        assert {result.get_response().id for result in results} == {"a"} and not results[40].get_response().outputs

        client.async_stream_infer("counter", number("count", 5), parameters={"fail_at": 1})
        assert read()[0].as_numpy("n") == [0] and "the ink ran out" in read()[1].message()

        client.async_stream_infer("counter", number("count", 1), parameters={"name": "first", "hold_at": 0})
        client.async_stream_infer("same", number("x", 9))
        assert read()[0].as_numpy("n") == [9], "a generation does not hold up the stream"
        (CONTROL / "first.go").touch()
        assert not is_final(read()[0])


def check_stream_bounds():
    answers = stub.ModelStreamInfer(message("same", "x", i, name="many", hold=True) for i in range(300))
    until(lambda: in_flight("same") >= 256)
    assert in_flight("same") == 256
    (CONTROL / "many.go").touch()
    assert [first_number(answer) for answer in answers] == list(range(300)), "a half-close loses nothing"

    unread = stub.ModelStreamInfer(iter([message("counter", "count", 1 << 40, name="unread", width=1 << 15)]))
    until(lambda: len(records("unread")) > 16)
    for i in range(50):
        assert client.infer("same", number("x", i)).as_numpy("n") == [i]
    assert len(records("unread")) < 400, "the producer waits for the reader"
    assert [first_number(next(unread)) for _ in range(40)] == list(range(40))
    unread.cancel()
    until((CONTROL / "unread.closed").exists)


def check_drain():
    idle, busy = queue.Queue(), queue.Queue()
    streams = [stub.ModelStreamInfer(iter(requests.get, None)) for requests in (idle, busy)]
    idle.put(message("same", "x", 0))
    assert first_number(next(streams[0])) == 0
    busy.put(message("same", "x", 1, name="drain", hold=True))
    single = stub.ModelInfer.future(message("same", "x", 2, name="drain", hold=True))
    until(lambda: len(records("drain")) == 2)
    os.kill(int((CONTROL / "pid").read_text()), signal.SIGTERM)
    with fails("UNAVAILABLE", "shutting down"):
        next(streams[0])
    (CONTROL / "drain.go").touch()
    assert triton.InferResult(single.result()).as_numpy("n") == [2] and first_number(next(streams[1])) == 1
    with fails("UNAVAILABLE", "shutting down"):
        next(streams[1])


for check in sys.argv[4:]:
    print(check, flush=True)
    globals()["check_" + check]()
