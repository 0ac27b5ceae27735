"""Keeps a sum for each place in the list."""

import json

import numpy as np
import triton_python_backend_utils as pb


class TritonPythonModel:
    def initialize(self, args):
        self.sums, self.batching = {}, json.loads(args["model_config"])["sequence_batching"]

    def execute(self, requests):
        return [self.step(slot, request) for slot, request in enumerate(requests)]

    def step(self, slot, request):
        given = {tensor.name(): tensor.as_numpy() for tensor in request.inputs()}
        if not given["READY"].item():
            return pb.InferenceResponse([])
        self.sums[slot] = given["x"] + (0 if given["START"].item() else self.sums[slot])
        seen = {name: [str(array.dtype), array.tolist()] for name, array in given.items()}
        seen |= {
            "id": request.correlation_id(),
            "flags": request.flags(),
            "config": given["x"].item() == 1 and self.batching,
        }
        outputs = {"sum": self.sums[slot], "seen": np.array([[json.dumps(seen)]], object)}
        return pb.InferenceResponse([pb.Tensor(name, array) for name, array in outputs.items()])
