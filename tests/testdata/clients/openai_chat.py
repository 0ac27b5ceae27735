"""Calls an engine and the chat models of tests/testdata/chat with OpenAI's client, sync and async."""

import asyncio
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import openai

SETTINGS: dict[str, Any] = {"base_url": sys.argv[1] + "/v1", "api_key": sys.argv[2], "max_retries": 0}
client = openai.OpenAI(**SETTINGS)
chat = client.chat.completions
TOOLS: Any = [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}]
PICTURE: Any = [
    {"type": "text", "text": "say=body"},
    {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}},
]


def ask(model: str, content: Any, **options: Any) -> Any:
    return chat.create(model=model, messages=[{"role": "user", "content": content}], **options)


def text_of(chunks: Any) -> str:
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)


@contextmanager
def raises(kind: type[Exception], reason: str) -> Iterator[None]:
    try:
        yield
    except kind as error:
        assert reason in str(error), error
    else:
        raise AssertionError(f"no {kind.__name__}: {reason}")


def any_chat_model(model: str, question: str, ending: str) -> None:
    answer = ask(model, question, temperature=0.7, user="u", n=1)
    choice = answer.choices[0]
    assert (answer.object, answer.model, choice.message.role, choice.finish_reason) == (
        "chat.completion",
        model,
        "assistant",
        "stop",
    ), answer
    assert choice.message.content.endswith(ending), answer
    assert (answer.usage.prompt_tokens, answer.usage.completion_tokens, answer.usage.total_tokens) == (3, 3, 6), answer

    chunks = list(ask(model, question, stream=True))
    assert text_of(chunks) == choice.message.content and len(chunks) == 5, chunks
    assert chunks[0].choices[0].delta.role == "assistant" and chunks[-1].choices[0].finish_reason == "stop", chunks
    assert len({chunk.id for chunk in chunks}) == 1, chunks
    *_, last = ask(model, question, stream=True, stream_options={"include_usage": True})
    assert last.choices == [] and last.usage == answer.usage, last
    assert ask(model, question, max_tokens=2).choices[0].finish_reason == "length"

    assert client.completions.create(model=model, prompt=question).choices[0].text == choice.message.content
    assert (
        "".join(chunk.choices[0].text for chunk in client.completions.create(model=model, prompt=question, stream=True))
        == choice.message.content
    )
    assert ask(model, question + " word" * 200_000, max_tokens=1).usage.prompt_tokens == 200_003


def engine() -> None:
    form = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"type": "object"}}}
    seen = json.loads(ask("llm", PICTURE, response_format=form, extra_body={"top_k": 3}).choices[0].message.content)
    assert (seen["messages"][0]["content"], seen["response_format"], seen["top_k"]) == (PICTURE, form, 3), seen
    call = ask("llm", "Oslo", tools=TOOLS).choices[0].message.tool_calls[0]
    assert call.function.name == "weather" and "pid" in json.loads(call.function.arguments), call

    response = client.responses.create(model="llm", input="tokens=2")
    assert response.output_text.endswith(" 1") and response.usage and response.usage.output_tokens == 2, response
    kinds = [event.type for event in client.responses.create(model="llm", input="tokens=1", stream=True)]
    assert kinds == ["response.created", "response.output_text.delta", "response.completed"], kinds
    assert client.embeddings.create(model="llm", input=[[1, 2]], encoding_format="float").data[0].embedding == [5, 0]

    for stream in (False, True):
        with raises(openai.UnprocessableEntityError, "refused; as asked"):
            ask("llm", "status=422", stream=stream)
    with raises(openai.InternalServerError, "failed as asked"):
        ask("llm", "fail-after=2")
    with raises(openai.APIError, "failed as asked"):
        list(ask("llm", "fail-after=2", stream=True))
    with raises(openai.APIError, "failed as asked"):
        list(client.responses.create(model="llm", input="fail-after=2", stream=True))


def python_models() -> None:
    assert ask("parrot", "one two three", stop="o th").choices[0].message.content == "one tw"
    assert text_of(ask("parrot", "one two three fail", stop=["o th"], stream=True)) == "one tw"
    raw = chat.with_raw_response.create(
        model="brief", messages=[{"role": "user", "content": "hi"}], temperature=0.5, max_tokens=9
    )
    assert raw.headers["jetinfer-ignored"] == "temperature", raw.headers
    assert raw.parse().choices[0].message.content == text_of(ask("brief", "hi", stream=True)) == "HI"
    assert ask("viewer", PICTURE).choices[0].message.content == "text and image_url"

    # The client's own helper assembles a stream, and its message goes back as it is.
    history: Any = [{"role": "user", "content": "Oslo"}]
    with chat.stream(
        model="agent",
        messages=history,
        tools=[{"type": "function", "function": TOOLS[0]["function"] | {"strict": True}}],
    ) as events:
        streamed: Any = events.get_final_completion().choices[0]
    for choice in (streamed, ask("agent", "Oslo", tools=TOOLS).choices[0]):
        call = choice.message.tool_calls[0]
        assert (choice.finish_reason, call.function.name, json.loads(call.function.arguments)) == (
            "tool_calls",
            "weather",
            {"city": "Oslo"},
        ), choice
        turns = [*history, choice.message, {"role": "tool", "tool_call_id": call.id, "content": "Snow"}]
        assert chat.create(model="agent", messages=turns).choices[0].message.content == "Snow, for the call: True"

    with raises(openai.BadRequestError, "will not say that"):
        ask("parrot", "refuse", stream=True)
    with raises(openai.APIError, "parrot"):
        list(ask("parrot", "one fail", stream=True))
    with raises(openai.BadRequestError, "takes only text"):
        ask("parrot", PICTURE)
    with raises(openai.BadRequestError, "is no engine"):
        client.responses.create(model="parrot", input="one")
    with raises(openai.NotFoundError, "absent"):
        ask("absent", "one")


async def at_once() -> None:
    async with openai.AsyncOpenAI(**SETTINGS) as other:

        async def count_words(model: str, count: int) -> tuple[int, int]:
            request: Any = {
                "model": model,
                "messages": [{"role": "user", "content": f"tokens={count}" + " a" * (count - 1)}],
            }
            whole = await other.chat.completions.create(**request)
            chunks = [chunk async for chunk in await other.chat.completions.create(**request, stream=True)]
            return len(whole.choices[0].message.content.split()), len(text_of(chunks).split())

        for model in ("llm", "parrot"):
            counts = await asyncio.gather(*(count_words(model, count) for count in range(1, 9)))
            assert counts == [(count, count) for count in range(1, 9)], counts


assert {"agent", "brief", "llm", "parrot", "viewer"} <= {model.id for model in client.models.list()}
any_chat_model("llm", "count to tokens=3", " 1 2")
any_chat_model("parrot", "one two three", "one two three ")
engine()
python_models()
asyncio.run(at_once())
print("passed")
