"""Calls SmolLM2 in a real llama.cpp with OpenAI's client, sync and async."""

import asyncio
import json
import sys
from typing import Any

import openai

SETTINGS: dict[str, Any] = {"base_url": sys.argv[1] + "/v1", "api_key": "unused", "max_retries": 0}
QUESTION = "What is the capital of France?"
REQUEST: Any = {
    "model": sys.argv[2],
    "messages": [{"role": "user", "content": QUESTION}],
    "temperature": 0,
    "max_tokens": 8,
}
client = openai.OpenAI(**SETTINGS)

answer = client.chat.completions.create(**REQUEST)
assert "Paris" in answer.choices[0].message.content and answer.usage.completion_tokens == 8, answer
*chunks, last = client.chat.completions.create(**REQUEST, stream=True, stream_options={"include_usage": True})
assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == answer.choices[0].message.content, chunks
assert last.usage.total_tokens == answer.usage.total_tokens, last

schema = {
    "type": "object",
    "properties": {"city": {"enum": ["Paris", "Rome"]}},
    "required": ["city"],
    "additionalProperties": False,
}
form = {"type": "json_schema", "json_schema": {"name": "city", "schema": schema}}
shaped = client.chat.completions.create(**REQUEST | {"response_format": form, "max_tokens": 40})
assert json.loads(shaped.choices[0].message.content)["city"] in ("Paris", "Rome"), shaped

assert (
    client.completions.create(model=sys.argv[2], prompt="1, 2, 3,", temperature=0, max_tokens=2).choices[0].text == " 4"
)
assert (
    "Paris"
    in client.responses.create(model=sys.argv[2], input=QUESTION, temperature=0, max_output_tokens=16).output_text
)

try:
    client.chat.completions.create(
        **REQUEST | {"messages": [{"role": "user", "content": "word " * 200_000}]}, stream=True
    )
except openai.BadRequestError as error:
    assert error.type == "exceed_context_size_error", error
else:
    raise AssertionError("a prompt beyond the context was taken")


async def at_once() -> None:
    async with openai.AsyncOpenAI(**SETTINGS) as other:

        async def streamed() -> str:
            return "".join(
                [
                    chunk.choices[0].delta.content or ""
                    async for chunk in await other.chat.completions.create(**REQUEST, stream=True)
                ]
            )

        texts = await asyncio.gather(*(streamed() for _ in range(6)))
        assert all("Paris" in text for text in texts), texts


asyncio.run(at_once())
print("passed")
