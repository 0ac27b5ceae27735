"""Sends the same requests to any server of the models beside it, and prints their outputs and statuses as JSON.

Its arguments are the HTTP and gRPC addresses. expected.json is what it prints for Triton.
"""

import contextlib
import json
import queue
import sys
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import tritonclient.grpc as grpc
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

HTTP, client = sys.argv[1], grpc.InferenceServerClient(sys.argv[2])
CODES = ["UNKNOWN", "INTERNAL", "NOT_FOUND", "INVALID_ARG", "UNAVAILABLE", "UNSUPPORTED", "ALREADY_EXISTS", "CANCELLED"]


def unfolded(value):
    with contextlib.suppress(TypeError, ValueError):
        return json.loads(value)
    return value


def post(model, inputs, **fields):
    tensors = [
        {"name": name, "datatype": np_to_triton_dtype(x.dtype), "shape": x.shape, "data": x.ravel().tolist()}
        for name, x in inputs.items()
    ]
    body = json.dumps({"inputs": tensors, **fields}).encode()
    try:
        with urllib.request.urlopen(f"http://{HTTP}/v2/models/{model}/infer", body, 60) as answer:
            outputs = json.load(answer)["outputs"]
    except urllib.error.HTTPError as error:
        return {"status": error.code, "as asked": "as asked" in json.load(error)["error"]}
    return [[each["name"], each["datatype"], each["shape"], list(map(unfolded, each["data"]))] for each in outputs]


def texts(*words):
    return np.array(words, dtype=object)


def numbers(values):
    return np.array(values, np.int32)


def tensor(name, x):
    return [grpc.InferInput(name, x.shape, np_to_triton_dtype(x.dtype)).set_data_from_numpy(x)]


def grpc_status(text, **options):
    try:
        client.infer("echo", tensor("text", texts(text)), **options)
    except InferenceServerException as error:
        return error.status()
    return "OK"


def streams(*counts):
    """Each request follows the first message of the one before, whose stream may then still be open."""
    messages, seen, ended = queue.SimpleQueue(), {}, set()
    client.start_stream(lambda result, error: messages.put((result, error)))

    def take():
        result, error = messages.get(timeout=60)
        name = str(counts[-1]) if error else result.get_response().id
        if error or result.get_response().parameters["triton_final_response"].bool_param:
            ended.add(name)
        if error or result.get_response().outputs:
            seen[name].append("as asked" in error.message() if error else result.as_numpy("i").item())

    for n in counts:
        seen[str(n)] = []
        client.async_stream_infer(
            "counter", tensor("n", numbers([n])), request_id=str(n), enable_empty_final_response=True
        )
        while not seen[str(n)] and str(n) not in ended:
            take()
    while len(ended) < len(counts):
        take()
    client.stop_stream()
    return {n: values if len(values) < 10 else values == list(range(int(n))) for n, values in seen.items()}


def final_flags(empty_final):
    flags = []
    client.start_stream(lambda result, error: flags.append(result.get_response().parameters["triton_final_response"]))
    client.async_stream_infer("counter", tensor("n", numbers([1])), enable_empty_final_response=empty_final)
    client.stop_stream()
    return [flag.bool_param for flag in flags]


def step(sequence, x, start=False, end=False):
    place = {"sequence_id": sequence, "sequence_start": start, "sequence_end": end}
    return post("summer", {"x": numbers([[x]])}, parameters=place)


def together(*requests):
    with ThreadPoolExecutor(len(requests)) as pool:
        return list(pool.map(lambda each: post("listed", {"x": numbers(each[0])}, parameters=each[1]), requests))


def metadata(model):
    with urllib.request.urlopen(f"http://{HTTP}/v2/models/{model}") as answer:
        return json.load(answer)


pair, big = np.array([[1.5, -2]], np.float32), np.arange(1 << 19, dtype=np.float32).reshape(-1, 2)
large = client.infer("echo", tensor("text", texts(b"\xff\0", b"")) + tensor("numbers", big))
results = {
    "strings": post("echo", {"text": texts("one", "", "zwölf")}),
    "no strings": post("echo", {"text": texts()}),
    "binary and large": [repr(large.as_numpy("upper").tolist()), bool((large.as_numpy("doubled") == 2 * big).all())],
    "optional input": post("echo", {"text": texts("a"), "numbers": pair}),
    "one output": post("echo", {"text": texts("a"), "numbers": pair}, outputs=[{"name": "doubled"}]),
    "unknown output": post("echo", {"text": texts("a")}, outputs=[{"name": "absent"}]),
    "missing input": post("echo", {}),
    "wrong datatype": post("echo", {"text": numbers([1])}),
    "request": post("echo", {"text": texts("request")}, id="mine", parameters={"a": 1, "b": "x", "c": True}),
    **{verb: post("echo", {"text": texts(verb)}) for verb in ["arguments", "nothing", "unicode", "stray", "send"]},
    "reused arrays": post("echo", {"text": texts("reuse")}),
    "timeout": post("echo", {"text": texts("timeout")}, parameters={"timeout": 60_000_000}),
    **{f"raise {kind}": post("echo", {"text": texts(f"raise {kind}")}) for kind in ["value", "triton"]},
    **{code: [post("echo", {"text": texts(f"error {code}")}), grpc_status(f"error {code}")] for code in CODES},
    "cancellation": [grpc_status("wait", client_timeout=1), post("echo", {"text": texts("cancellations")})],
    "a list": together(([[1], [2]], {"factor": 10}), ([[3]], {}), ([[-1]], {})),
    "its config": together(([[1]] * 4, {"config": True}))[0][1][3][0],
    "too many rows": post("listed", {"x": numbers([[1]] * 5)}),
    **{
        f"by {how}": post("caller", {"text": texts(how)})
        for how in ["config", "sync", "async", "failing", "stream", "sequence"]
    },
    "streams": streams(1000, 0, 3, -2),
    "final flag on a response": [final_flags(False), final_flags(True)],
    "decoupled over HTTP": post("counter", {"n": numbers([1])}),
    "sequences": [step(1, 1, True), step(2, 10, True), step(2, 20), step(1, 2, end=True), step(2, 30, end=True)],
    "no sequence": post("summer", {"x": numbers([[1]])}),
    "ensemble": post("pipeline", {"IN": texts("async")}),
    "ensemble's error": post("pipeline", {"IN": texts("error NOT_FOUND")}),
    "metadata": [metadata(model) for model in ["listed", "caller", "summer"]],
}
print(
    "{\n"
    + ",\n".join(f"{json.dumps(name)}: {json.dumps(value, sort_keys=True)}" for name, value in results.items())
    + "\n}"
)
