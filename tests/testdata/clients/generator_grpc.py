"""Calls the generator "spell" at argv[1] over gRPC, for one answer and as a stream."""

import queue
import sys

import numpy as np
import tritonclient.grpc as triton

client = triton.InferenceServerClient(sys.argv[1])
text = triton.InferInput("text", [1], "BYTES").set_data_from_numpy(np.array([b"abc"], dtype=object))
assert client.infer("spell", [text]).as_numpy("output").tolist() == [b"abc"]

responses = queue.Queue()
client.start_stream(lambda result, error: responses.put(error or result))
client.async_stream_infer("spell", [text], enable_empty_final_response=True)
assert [responses.get().as_numpy("output").tolist() for _ in range(3)] == [[b"a"], [b"b"], [b"c"]]
assert responses.get().get_response().parameters["triton_final_response"].bool_param
client.stop_stream()
print("passed")
