"""Calls the gateway at argv[1] with OpenAI's client."""

import base64
import sys

import numpy as np
import openai

# Strict validation makes the client check every answer against its own types.
client = openai.OpenAI(base_url=sys.argv[1] + "/v1", api_key="unused", max_retries=0, _strict_response_validation=True)
plain = openai.OpenAI(base_url=sys.argv[1] + "/v1", api_key="unused", max_retries=0)


def refused(kind, text, call, *args, **kwargs):
    try:
        call(*args, **kwargs)
    except kind as error:
        assert text in error.body["message"] and error.type == "invalid_request_error" and error.code, error
    else:
        raise AssertionError(f"no error with {text!r}")


assert [model.id for model in client.models.list()] == ["letters", "sentences"]
assert client.models.retrieve("letters").object == "model"
refused(openai.NotFoundError, "absent", client.models.retrieve, "absent")

TEXTS, VECTORS = ["a b", "é"], [[3, 1, 1 / 3], [2, 0, 1 / 3]]
for model in ("letters", "sentences"):
    answer = client.embeddings.create(model=model, input=TEXTS, encoding_format="float", dimensions=3, user="u")
    assert [(row.index, row.embedding) for row in answer.data] == list(enumerate(VECTORS)) and answer.model == model
    assert answer.usage.total_tokens == 0
    # Unless told otherwise, the client asks for base64 and reads it as float32.
    answer = plain.embeddings.create(model=model, input=TEXTS)
    assert [row.embedding for row in answer.data] == np.float32(VECTORS).tolist()

[row] = plain.embeddings.create(model="letters", input="a b", encoding_format="base64").data
assert base64.b64decode(row.embedding) == np.float32(VECTORS[0]).tobytes()
assert len(plain.embeddings.create(model="letters", input=["a"] * 2048).data) == 2048

create = client.embeddings.create
refused(openai.BadRequestError, "token ids", create, model="letters", input=[[1, 2]])
refused(openai.BadRequestError, "have 3", create, model="letters", input="a", dimensions=2)
refused(openai.BadRequestError, "gives no embeddings", create, model="mirror", input="a")
refused(openai.NotFoundError, 'did you mean "letters"', create, model="leters", input="a")
refused(openai.BadRequestError, "no chat model", client.completions.create, model="letters", prompt="a")
print("passed")
