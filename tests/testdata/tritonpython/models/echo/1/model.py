"""Does what its first text says, or else answers in capitals."""

import json
import os
import time
from pathlib import Path

import numpy as np
import triton_python_backend_utils as pb
from shout import shout


def say(value):
    return pb.InferenceResponse([pb.Tensor("upper", np.array([json.dumps(value)], dtype=object))])


class TritonPythonModel:
    def initialize(self, args):
        self.args, self.config, self.cancellations = args, json.loads(args["model_config"]), 0
        self.family = pb.MetricFamily(name="echo_texts_total", description="Texts", kind=pb.MetricFamily.COUNTER)
        self.texts = self.family.Metric(labels={"model": "echo"})
        pb.Logger.log_warn("echo is initialized")

    def finalize(self):
        print("echo is finalized", flush=True)

    def execute(self, requests):
        (request,) = requests
        texts = pb.get_input_tensor_by_name(request, "text").as_numpy()
        verb, *words = texts[0].decode(errors="replace").split() if texts.size and texts[0] else [""]
        if hasattr(self, "do_" + verb):
            return getattr(self, "do_" + verb)(request, *words)
        self.texts.increment(texts.size)
        suffix = self.config["parameters"]["suffix"]["string_value"]
        outputs = [pb.Tensor("upper", np.array([shout(text, suffix) for text in texts], dtype=object))]
        if (numbers := pb.get_input_tensor_by_name(request, "numbers")) is not None:
            # Triton's process dies if it is left to free an array of numpy's that it has by DLPack.
            self.doubled = pb.Tensor("doubled", np.from_dlpack(numbers) * 2)
            outputs.append(pb.Tensor.from_dlpack("doubled", self.doubled.to_dlpack()))
        return [pb.InferenceResponse(outputs)]

    def do_arguments(self, _request):
        folder = Path(self.args["model_repository"])
        found = {
            "model_config": self.config,
            "model_repository": [(folder / name).exists() for name in ("1/model.py", "config.pbtxt")],
            "note": Path(os.path.dirname(__file__), "..", "note.txt").read_text(),
            "model_dir": os.path.relpath(pb.get_model_dir(), folder),
        }
        return [say(self.args | found)]

    def do_request(self, request):
        names = sorted(request.requested_output_names())
        return [say([request.request_id(), json.loads(request.parameters()), names, request.flags()])]

    def do_parameters(self, _request):
        return [pb.InferenceResponse(say(0).output_tensors(), parameters={"n": 7, "text": "<zwölf>", "flag": True})]

    def do_timeout(self, request):
        return [say(request.timeout())]

    def do_reuse(self, _request):
        texts, numbers = np.array(["first"], dtype=object), np.ones((2, 2), np.float32)
        response = pb.InferenceResponse([pb.Tensor("upper", texts), pb.Tensor("doubled", numbers.T)])
        texts[0], numbers[0] = "second", 2
        return [response]

    def do_error(self, _request, code):
        return [pb.InferenceResponse(error=pb.TritonError("as asked", getattr(pb.TritonError, code)))]

    def do_raise(self, _request, kind):
        raise {"value": ValueError, "triton": pb.TritonModelException}[kind]("as asked")

    def do_nothing(self, _request):
        return []

    def do_unicode(self, _request):
        return [pb.InferenceResponse([pb.Tensor("upper", np.array(["text"]))])]

    def do_stray(self, _request):
        other = np.arange(6).reshape(2, 3).T
        texts = np.array(["é", 1.5, b"x"], dtype=object)
        return [
            pb.InferenceResponse([pb.Tensor("doubled", other), pb.Tensor("upper", texts), pb.Tensor("more", other)])
        ]

    def do_send(self, request):
        request.get_response_sender().send(say("sent"), pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)

    def do_wait(self, request):
        while not request.is_cancelled():
            time.sleep(0.01)
        self.cancellations += 1
        return self.do_error(request, "CANCELLED")

    def do_cancellations(self, _request):
        return [say(self.cancellations)]
