"""Has no config, and calls the model that its text names."""

import asyncio
import json

import numpy as np
import triton_python_backend_utils as pb


def told(response):
    if response.has_error():
        return "an error"
    return {tensor.name(): repr(tensor.as_numpy().tolist()) for tensor in response.output_tensors()}


def to_echo(text, model=b"echo", **options):
    inputs = [pb.Tensor("text", np.array([text], dtype=object))]
    return pb.InferenceRequest(model_name=model, inputs=inputs, requested_output_names=["upper"], **options)


def numbered(model, name, n, outputs, **options):
    inputs = [pb.Tensor(name, np.array(n, np.int32))]
    return pb.InferenceRequest(model_name=model, inputs=inputs, requested_output_names=outputs, **options)


class TritonPythonModel:
    @staticmethod
    def auto_complete_config(config):
        config.add_input({"name": "text", "data_type": "TYPE_STRING", "dims": [1]})
        config.add_output({"name": "upper", "data_type": "TYPE_STRING", "dims": [1]})
        config.set_max_batch_size(0)
        return config

    def initialize(self, args):
        self.config = json.loads(args["model_config"])

    async def execute(self, requests):
        how = pb.get_input_tensor_by_name(requests[0], "text").as_numpy()[0].decode()
        result = await getattr(self, "by_" + how.lower().rstrip("é!"))()
        return [pb.InferenceResponse([pb.Tensor("upper", np.array([json.dumps(result)], dtype=object))])]

    async def by_config(self):
        return self.config

    async def by_sync(self):
        return told(to_echo("request", request_id="inner", parameters={"k": 1}).exec())

    async def by_async(self):
        return [told(each) for each in await asyncio.gather(*(to_echo(text).async_exec() for text in "abc"))]

    async def by_failing(self):
        requests = [to_echo("error INTERNAL"), to_echo("a", "absent"), numbered("counter", "n", [1], ["i"])]
        return [told(request.exec()) for request in requests]

    async def by_stream(self):
        first = list(numbered("counter", "n", [3], ["i"]).exec(decoupled=True))
        second = await numbered("counter", "n", [2], ["i"]).async_exec(decoupled=True)
        return [told(each) for each in [*first, *second, *second] if each.has_error() or each.output_tensors()]

    async def by_parameters(self):
        request, stream = to_echo("parameters"), numbered("counter", "n", [4], ["i"]).exec(decoupled=True)
        responses = [request.exec(), await request.async_exec(), to_echo("a").exec(), *stream]
        return [json.loads(each.parameters()) for each in responses]

    async def by_patience(self):
        """The call is still unanswered, so the loop gets a turn."""
        pending = asyncio.ensure_future(to_echo("a").async_exec(decoupled=True))
        return [pending.done(), told(next(await pending))]

    async def by_broken(self):
        return [told(each) for each in numbered("counter", "n", [-1], ["i"]).exec(decoupled=True)]

    async def by_sequence(self):
        flags = [pb.TRITONSERVER_REQUEST_FLAG_SEQUENCE_START, pb.TRITONSERVER_REQUEST_FLAG_SEQUENCE_END]
        return [told(numbered("summer", "x", [[5]], ["sum"], correlation_id=9, flags=each).exec()) for each in flags]
