"""Asks of a Triton repository what Triton's image clients do, over HTTP at argv[1] and gRPC at argv[2]."""

import json
import sys

import numpy as np
import tritonclient.grpc as grpc
import tritonclient.http as http
from google.protobuf import json_format
from tritonclient.utils import InferenceServerException

web, rpc = http.InferenceServerClient(sys.argv[1], network_timeout=300), grpc.InferenceServerClient(sys.argv[2])
seven = np.float32(json.loads(sys.argv[3])).reshape(1, 1, 8, 8)


def config(model):
    described = web.get_model_config(model)
    assert json_format.ParseDict(described, grpc.model_config_pb2.ModelConfig()) == rpc.get_model_config(model).config
    assert web.get_model_metadata(model)["platform"] == rpc.get_model_metadata(model).platform == described["platform"]
    first = described["input"][0]
    return described["platform"], described["backend"], described["max_batch_size"], first["format"], first["dims"]


assert config("classifier") == ("onnxruntime_onnx", "onnxruntime", 8, "FORMAT_NCHW", [1, 8, 8])
assert config("digits") == ("ensemble", "", 4, "FORMAT_NCHW", [1, 8, 8])
assert config("whole") == ("ensemble", "", 0, "FORMAT_NONE", [-1, 1, 8, 8])

for protocol, client in ((http, web), (grpc, rpc)):
    for model, name, output, shape in (("classifier", "x", "probabilities", (1, 3)), ("whole", "IN", "OUT", (3,))):
        image = protocol.InferInput(name, seven.shape, "FP32").set_data_from_numpy(seven)
        classes = client.infer(model, [image], outputs=[protocol.InferRequestedOutput(output, class_count=3)])
        assert classes.as_numpy(output).shape == shape and classes.as_numpy(output).flat[0].endswith(b":7:seven")
    for call, arguments in ((client.get_model_metadata, ["absent"]), (client.infer, ["absent", [image]])):
        try:
            call(*arguments)
        except InferenceServerException as error:
            assert error.message().startswith("Request for unknown model"), error
        else:
            raise AssertionError("an unknown model answered")
print("passed")
