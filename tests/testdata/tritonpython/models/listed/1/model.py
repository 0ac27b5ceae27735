"""Says what was in each list. Its queue delay is so long that only a full list runs."""

import json

import numpy as np
import triton_python_backend_utils as pb


class TritonPythonModel:
    def initialize(self, args):
        self.config, self.lists = json.loads(args["model_config"]), []

    def execute(self, requests):
        inputs = [pb.get_input_tensor_by_name(request, "x").as_numpy() for request in requests]
        self.lists.append(sorted(x.tolist() for x in inputs))
        return [self.answer(request, x) for request, x in zip(requests, inputs, strict=True)]

    def answer(self, request, x):
        if x.min() < 0:
            return pb.InferenceResponse(error=pb.TritonError("negative", pb.TritonError.INVALID_ARG))
        parameters = json.loads(request.parameters())
        seen = self.config if parameters.get("config") else [self.lists[:2], self.lists[-1]]
        seen = np.array([[json.dumps(seen)]] * len(x), dtype=object)
        return pb.InferenceResponse([pb.Tensor("y", x * parameters.get("factor", 1)), pb.Tensor("seen", seen)])
