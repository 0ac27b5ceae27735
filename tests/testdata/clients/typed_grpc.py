"""Calls the models of testdata/typed at argv[1] over gRPC, where a call is one row of tensors."""

import json
import sys

import numpy as np
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

client = triton.InferenceServerClient(sys.argv[1])


def infer(model, **inputs):
    tensors = []
    for name, rows in inputs.items():
        array = np.array(rows, object if isinstance(rows[0], str | bytes) else None)
        tensor = triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype))
        tensors.append(tensor.set_data_from_numpy(array))
    return client.infer(model, tensors)


assert [(each.name, each.datatype) for each in client.get_model_metadata("ner").inputs] == [
    ("text", "BYTES"),
    ("top_k", "INT64"),
]
entities = infer("ner", text=["Ada lived", "Bo"], top_k=[1, 0]).as_numpy("output")
assert [json.loads(row) for row in entities] == [[{"word": "Ada", "score": 0.5}], []]
assert infer("batcher", text=["churn"]).as_numpy("embedding").tolist() == [[0.82]]
assert infer("files", file=[b"%PDF-\xff"]).as_numpy("copy").tolist() == [b"%PDF-\xff"]
assert infer("waiter", among=[1]).as_numpy("output").tolist() == [b'[{"among":1}]']

for model, inputs, status, text in [
    ("shapes", {"values": [[1.0]], "day": ["2023-02-29"]}, "INVALID_ARGUMENT", 'input "day"'),
    ("ner", {"text": ["wrong"]}, "INTERNAL", 'output "output[0].score"'),
]:
    try:
        infer(model, **inputs)
    except InferenceServerException as error:
        assert status in error.status() and text in error.message(), error
    else:
        raise AssertionError(f"{model} took {inputs}")
print("passed")
