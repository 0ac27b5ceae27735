"""Calls the gateway at argv[1] with the REST client of the KServe SDK."""

import asyncio
import json
import sys

import httpx
import numpy as np
from kserve import InferenceRESTClient, InferInput, InferRequest, RESTConfig
from kserve.protocol.infer_type import RequestedOutput

URL = sys.argv[1]


def request(model, name, datatype, array, binary, **more):
    tensor = InferInput(name, list(array.shape), datatype)
    tensor.set_data_from_numpy(array, binary_data=binary)
    return InferRequest(model, [tensor], request_id="a-1", **more)


async def main():
    client = InferenceRESTClient(RESTConfig(protocol="v2", timeout=300))
    assert await client.is_server_live(URL) and await client.is_server_ready(URL)
    assert await client.is_model_ready(URL, "mirror") and not await client.is_model_ready(URL, "absent")

    scores = np.linspace(0, 1, 20000, dtype=np.float32).reshape(2, -1)  # As JSON, its answer is compressed.
    for binary in (False, True):
        parameters = {"binary_data_output": binary, "k": 3}
        headers = {}
        sent = request("mirror", "scores", "FP32", scores, binary, parameters=parameters)
        response = await client.infer(URL, sent, "mirror", response_headers=headers)
        assert response.id == "a-1" and ("inference-header-content-length" in headers) == binary
        np.testing.assert_equal(response.get_output_by_name("same").as_numpy(), scores)
        assert json.loads(response.get_output_by_name("seen").data[0]) == {"k": 3}

        texts = np.array([b"a b", "é".encode()], dtype=object)
        outputs = [RequestedOutput("vector", parameters={"binary_data": binary})]
        response = await client.infer(
            URL, request("letters", "text", "BYTES", texts, binary, request_outputs=outputs), "letters"
        )
        assert response.outputs[0].as_numpy().tolist() == [[3, 1, 1 / 3], [2, 0, 1 / 3]]

    try:
        await client.infer(URL, request("mirror", "other", "FP32", scores, True), "mirror")
    except httpx.HTTPStatusError as error:
        assert error.response.status_code == 400 and 'no input "other"' in str(error), error
    else:
        raise AssertionError("an unknown input passed")
    await client.close()

    client = InferenceRESTClient(RESTConfig(protocol="v1", timeout=300))
    assert await client.is_model_ready(URL, "mirror")
    assert await client.infer(URL, {"instances": ["a b"]}, "letters") == {"predictions": [[3, 1, 1 / 3]]}
    answer = await client.infer(URL, {"instances": [[1, 2], [3, 4]]}, "mirror")
    assert [row["same"] for row in answer["predictions"]] == [[1, 2], [3, 4]], answer
    await client.close()
    print("passed")


asyncio.run(main())
