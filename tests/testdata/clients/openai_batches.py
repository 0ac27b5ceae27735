"""Uses /v1/files and /v1/batches with the official client.

Takes the gateway's URL, two clients' keys, and one that is limited to the model vectors.
"""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

import openai
from openai.types import Batch

url, *keys = sys.argv[1:]
# Strict validation checks every answer against the client's own types.
shop, lab, limited = (
    openai.OpenAI(base_url=url + "/v1", api_key=key, max_retries=0, _strict_response_validation=True) for key in keys
)


def line(custom_id: str, endpoint: str, **body: Any) -> str:
    return json.dumps({"custom_id": custom_id, "method": "POST", "url": endpoint, "body": body}, ensure_ascii=False)


def start(endpoint: Any, text: str, window: Any = "24h", client: openai.OpenAI = shop, **options: Any) -> Batch:
    file = client.files.create(file=("in.jsonl", text.encode()), purpose="batch")
    return client.batches.create(input_file_id=file.id, endpoint=endpoint, completion_window=window, **options)


def completions(*prompts: str) -> str:
    return "\n".join(line(str(i), "/v1/completions", model="shout", prompt=prompt) for i, prompt in enumerate(prompts))


def until(batch: Batch, holds: Callable[[Any], bool], client: openai.OpenAI = shop) -> Any:
    while not holds(batch := client.batches.retrieve(batch.id)):
        time.sleep(0.02)
    return batch


def ended(batch: Batch, status: str, client: openai.OpenAI = shop) -> Any:
    batch = until(batch, lambda b: b.status in ("completed", "failed", "expired", "cancelled"), client)
    assert batch.status == status and getattr(batch, status + "_at") >= batch.created_at, batch
    return batch


def results(file_id: str) -> dict[str, Any]:
    lines = [json.loads(text) for text in shop.files.content(file_id).text.splitlines()]
    by_id = {result["custom_id"]: result for result in lines}
    assert len(by_id) == len(lines) == len({result["id"] for result in lines}), lines
    return by_id


def refused(kind: type[openai.APIStatusError], text: str, call: Callable[[], object]) -> None:
    try:
        call()
    except kind as error:
        assert text in error.message, error.message
    else:
        raise AssertionError(f"not refused: {text}")


def check_chat() -> Any:
    def ask(custom_id: str, content: str, **more: Any) -> str:
        return line(
            custom_id, "/v1/chat/completions", model="llm", messages=[{"role": "user", "content": content}], **more
        )

    text = (
        "\ufeff"
        + "\r\n\r\n".join(
            [ask("ü", "one two tokens=3"), ask("streamed", "tokens=2", stream=True), ask("bad", "status=422")]
        )
        + "\r\n"
    )
    batch = start(
        "/v1/chat/completions",
        text,
        metadata={"job": "nightly"},
        output_expires_after={"anchor": "created_at", "seconds": 3600},
    )
    assert batch.status == "validating" and batch.expires_at in range(
        batch.created_at + 86399, batch.created_at + 86401
    ), batch
    done = ended(batch, "completed")
    assert (done.model, done.metadata, done.errors) == ("llm", {"job": "nightly"}, None), done
    assert done.request_counts.to_dict() == {"total": 3, "completed": 2, "failed": 1}, done
    answers = {
        name: openai.types.chat.ChatCompletion.model_validate(result["response"]["body"])
        for name, result in results(done.output_file_id).items()
    }
    assert {name: str(answer.choices[0].message.content).split()[1:] for name, answer in answers.items()} == {
        "ü": ["1", "2"],
        "streamed": ["1"],
    }, answers
    prompt_tokens = sum(answer.usage.prompt_tokens for answer in answers.values() if answer.usage)
    assert (done.usage.input_tokens, done.usage.output_tokens, done.usage.total_tokens) == (
        prompt_tokens,
        5,
        prompt_tokens + 5,
    ), done.usage
    failure = results(done.error_file_id)["bad"]["response"]
    assert failure["status_code"] == 422 and failure["body"]["error"]["message"], failure
    output = shop.files.retrieve(done.output_file_id)
    assert (output.purpose, output.expires_at) == ("batch_output", output.created_at + 3600), output
    assert shop.files.content(done.input_file_id).content == text.encode()
    return done


def check_other_endpoints() -> None:
    # The last line and its answer each take several messages.
    long = "a" * 1_500_000
    typed = start("/v1/completions", completions("hello", "refuse", long))
    vectors = start("/v1/embeddings", line("e", "/v1/embeddings", model="vectors", input=["a", "abc"]))
    responses = start("/v1/responses", line("r", "/v1/responses", model="llm", input="tokens=2"))
    done = ended(typed, "completed")
    assert {
        name: result["response"]["body"]["choices"][0]["text"] for name, result in results(done.output_file_id).items()
    } == {"0": "HELLO", "2": long.upper()}
    failure = results(done.error_file_id)["1"]["response"]
    assert failure["status_code"] == 400 and "cannot be shouted" in failure["body"]["error"]["message"], failure
    done = ended(vectors, "completed")
    assert done.error_file_id is None, done
    assert [row["embedding"] for row in results(done.output_file_id)["e"]["response"]["body"]["data"]] == [
        [1, 1],
        [3, 1],
    ]
    done = ended(responses, "completed")
    assert (
        results(done.output_file_id)["r"]["response"]["body"]["output"][0]["content"][0]["text"].endswith(" 1")
        and done.usage.output_tokens == 2
    ), done


def check_malformed() -> None:
    good = completions("a")
    wrong = [
        line("1", "/v1/embeddings", model="shout"),
        line("2", "/v1/completions", model="shuot"),
        line("3", "/v1/completions", model="vectors"),
    ]
    done = ended(start("/v1/completions", "\n".join([good, "", "{oops", good, *wrong])), "failed")
    found = [(error.line, error.code) for error in done.errors.data]
    assert found == [
        (3, "invalid_json_line"),
        (4, "duplicate_custom_id"),
        (5, "invalid_url"),
        (6, "model_not_found"),
        (7, "model_not_found"),
    ], done
    assert done.output_file_id is None and done.request_counts.total == 0, done
    done = ended(start("/v1/completions", good, client=limited), "failed", limited)
    assert "may not use" in done.errors.data[0].message, done


def check_cancel_and_expiry() -> None:
    # The first window of lines is quick. Of the others, some will be running, some queued and some still in the file.
    slow = completions(*["quick"] * 32, *["sleep 600"] * 68)
    batch = until(start("/v1/completions", slow), lambda b: b.request_counts.completed > 0)
    assert batch.status == "in_progress" and batch.output_file_id is None, batch
    assert shop.files.delete(batch.input_file_id).deleted
    refused(openai.NotFoundError, "there is no batch", lambda: lab.batches.cancel(batch.id))
    assert shop.batches.cancel(batch.id).status == "cancelling"
    done = ended(batch, "cancelled")
    answered, rest = results(done.output_file_id), results(done.error_file_id)
    assert (
        sorted(map(int, [*answered, *rest])) == list(range(100)) and len(answered) >= batch.request_counts.completed
    ), done
    assert {result["error"]["code"] for result in rest.values()} == {"batch_cancelled"}, rest

    done = ended(start("/v1/completions", slow, window="1s"), "expired")
    rest = results(done.error_file_id)
    assert len(rest) + done.request_counts.completed == 100 and {
        result["error"]["code"] for result in rest.values()
    } == {"batch_expired"}, rest


def check_files(done: Any) -> None:
    file = shop.files.create(
        file=("ö.jsonl", b"{}"), purpose="batch", expires_after={"anchor": "created_at", "seconds": 7200}
    )
    assert (file.filename, file.bytes, file.expires_at) == ("ö.jsonl", 2, file.created_at + 7200), file
    assert shop.files.wait_for_processing(file.id) == file
    everything = [f.id for f in shop.files.list()]
    assert everything[0] == file.id and [f.id for f in shop.files.list(limit=2, order="asc")] == everything[::-1]
    assert {f.purpose for f in shop.files.list(purpose="batch_output", limit=3)} == {"batch_output"}
    paged = [b.id for b in shop.batches.list(limit=2)]
    assert len(set(paged)) == len(paged) == 7 and paged[-1] == done.id, paged

    assert not list(lab.files.list()) and not list(lab.batches.list())
    for act in (lab.files.retrieve, lab.files.content, lab.files.delete):
        refused(openai.NotFoundError, "there is no file", lambda: act(done.output_file_id))  # noqa: B023
    refused(
        openai.NotFoundError,
        "there is no file",
        lambda: lab.batches.create(input_file_id=file.id, endpoint="/v1/completions", completion_window="24h"),
    )
    refused(openai.NotFoundError, "there is no batch", lambda: lab.batches.retrieve(done.id))

    refused(
        openai.BadRequestError, '"purpose" is "fine-tune"', lambda: shop.files.create(file=b"{}", purpose="fine-tune")
    )
    refused(openai.ConflictError, "has already ended", lambda: shop.batches.cancel(done.id))
    refused(openai.NotFoundError, "there is no file", lambda: shop.files.retrieve("*"))
    shop.files.delete(file.id)
    refused(openai.NotFoundError, "there is no file", lambda: shop.files.content(file.id))


first = check_chat()
check_other_endpoints()
check_malformed()
check_cancel_and_expiry()
check_files(first)
