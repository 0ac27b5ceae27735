"""Calls the digits example over NATS with nats-py and numpy.

python examples/nats/call.py nats://127.0.0.1:4222 examples/digits/samples/7.png
"""

import asyncio
import json
import sys
from pathlib import Path

import nats
import numpy as np
from nats.aio.client import Client
from nats.aio.msg import Msg

JSON_SIZE = "Inference-Header-Content-Length"
TIMEOUT = 60


async def request(connection: Client, subject: str, body: bytes, headers: dict[str, str]) -> Msg:
    # The mesh cannot see a caller give up, so it is told when that will be.
    reply = await connection.request(subject, body, TIMEOUT, headers={"Jetinfer-Timeout": f"{TIMEOUT}s", **headers})
    if reply.headers and "Nats-Service-Error" in reply.headers:
        sys.exit(json.loads(reply.data)["error"])
    return reply


def first_output(reply: Msg) -> np.ndarray:
    """Reads a binary answer: its JSON, and then the bytes of each output."""
    size = int((reply.headers or {})[JSON_SIZE])
    output = json.loads(reply.data[:size])["outputs"][0]
    data = reply.data[size : size + output["parameters"]["binary_data_size"]]
    return np.frombuffer(data, "<f4").reshape(output["shape"])


async def main(url: str, image: bytes) -> None:
    async with await nats.connect(url) as connection:
        # A file in, JSON out.
        reply = await request(connection, "jetinfer.infer.digits", image, {})
        print("digit:", json.loads(reply.data)["outputs"]["digit"][0])

        # With a JSON size of 0, the body is the model's one input, and the answer is binary.
        pixels = first_output(await request(connection, "jetinfer.infer.pixels", image, {JSON_SIZE: "0"}))

        # Binary tensors both ways, to one version.
        x = {"name": "x", "datatype": "FP32", "shape": pixels.shape, "parameters": {"binary_data_size": pixels.nbytes}}
        outputs = [{"name": "probabilities", "parameters": {"binary_data": True}}]
        text = json.dumps({"inputs": [x], "outputs": outputs}).encode()
        headers = {JSON_SIZE: str(len(text)), "Jetinfer-Version": "1"}
        reply = await request(connection, "jetinfer.infer.mlp", text + pixels.tobytes(), headers)
        print("mlp:", first_output(reply).argmax())

        # A task, and a wait for its result.
        task = json.loads((await request(connection, "jetinfer.submit.digits", image, {})).data)
        reply = await request(connection, f"jetinfer.result.{task['id']}", b"", {"Jetinfer-Wait": "50s"})
        result = json.loads(reply.data)
        print("task:", result["outputs"]["digit"][0] if result["state"] == "succeeded" else result)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    asyncio.run(main(sys.argv[1], Path(sys.argv[2]).read_bytes()))
