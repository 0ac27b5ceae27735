"""Streams from the stand-in behind the model llm as clients of Triton's vllm backend do. argv[1] is the address."""

import json
import queue
import sys
from typing import Any

import numpy as np
import tritonclient.grpc as grpc

client = grpc.InferenceServerClient(sys.argv[1])
results: queue.Queue[tuple[Any, Any]] = queue.Queue()
client.start_stream(lambda result, error: results.put((result, error)))


def generate(prompt: str, **flags: bool) -> list[Any]:
    texts = {"text_input": prompt, "sampling_parameters": json.dumps({"max_tokens": 3})}
    inputs = [grpc.InferInput(k, [1], "BYTES").set_data_from_numpy(np.array([v], object)) for k, v in texts.items()]
    inputs += [grpc.InferInput(k, [1], "BOOL").set_data_from_numpy(np.array([v])) for k, v in flags.items()]
    client.async_stream_infer("llm", inputs, enable_empty_final_response=True)
    responses = []
    while True:
        result, error = results.get()
        assert error is None, error
        if result.get_response().parameters["triton_final_response"].bool_param:
            return responses
        responses.append(result)


def column(responses: list[Any], name: str) -> list[Any]:
    return [response.as_numpy(name)[0] for response in responses]


config = client.get_model_config("llm").config
assert config.backend == "vllm" and config.model_transaction_policy.decoupled
pieces = generate("one two", stream=True, return_finish_reason=True, return_num_output_tokens=True)
text = b"".join(column(pieces, "text_output"))
assert text.startswith(b"pid=") and text.endswith(b" 1 2") and len(pieces) >= 3, text
assert column(pieces, "finish_reason") == [b"None"] * (len(pieces) - 1) + [b"length"]
assert sum(column(pieces, "num_output_tokens")) == 3
assert column(generate("one two"), "text_output") == [b"one two" + text]
whole = generate("one two", stream=False, exclude_input_in_output=True, return_num_input_tokens=True)
assert (column(whole, "text_output"), column(whole, "num_input_tokens")) == ([text], [2])
client.stop_stream()
print("passed")
