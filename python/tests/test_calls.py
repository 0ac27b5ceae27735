import asyncio
import multiprocessing
import pickle
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import Mesh
from proxy import BAD_GATEWAY, CUT, LOSE_ANSWER, LOSE_END, Proxy

from jetinfer import Client, Error, errors


def test_errors_have_classes_and_codes(client: Client, mesh: Mesh) -> None:
    mirror = client.model("mirror")
    for model, kind, code, status in [
        (mirror.options(parameters={"fail": "refuse"}), errors.InvalidInput, "invalid_input", 400),
        (mirror.options(parameters={"fail": "break"}), errors.ModelFailed, "model_failed", 500),
        (mirror.options(version=9), errors.NotFound, "not_found", 404),
        (client.model("mirror/tasks?"), errors.NotFound, "not_found", 404),
        (client.model("words"), errors.Unsupported, "unsupported", 501),
        (Client(mesh.url).model("mirror"), errors.Unauthenticated, "unauthenticated", 401),
    ]:
        with pytest.raises(kind) as caught:
            model.predict(text="a")
        copy = pickle.loads(pickle.dumps(caught.value))
        assert (type(copy), copy.code, copy.status, str(copy)) == (kind, code, status, str(caught.value))


def test_a_timeout(client: Client) -> None:
    with pytest.raises(errors.DeadlineExceeded) as caught:
        client.model("counter", timeout=0.02).predict(name="late", seconds=0.3)
    assert caught.value.status == 504


def test_mistakes_in_the_address(mesh: Mesh, pauses: list[float]) -> None:
    with pytest.raises(ValueError, match="must have the form"):
        Client("127.0.0.1:8000")
    with pytest.raises(Error, match="secure connection"):
        Client(mesh.url.replace("http:", "https:")).model("mirror").predict()
    assert not pauses
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(errors.Unavailable, match="cannot connect"):
            Client(f"http://127.0.0.1:{closed.getsockname()[1]}", retries=3).model("mirror").predict()
    assert len(pauses) == 3


def test_threads_loops_and_processes_share_a_client(client: Client) -> None:
    mirror, texts = client.model("mirror"), [str(n) for n in range(20)]

    def call(text: str) -> str:
        return str(mirror.predict(text=text)["text"][0])

    async def gather() -> list[str]:
        return [outputs["text"][0] for outputs in await asyncio.gather(*(mirror.apredict(text=t) for t in texts))]

    def in_child() -> None:
        assert [call("child") for _ in texts] == ["child"] * len(texts)

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(call, texts)) == texts
    assert asyncio.run(gather()) == asyncio.run(gather()) == texts
    child = multiprocessing.get_context("fork").Process(target=in_child)
    child.start()
    assert [call(text) for text in texts] == texts
    child.join()
    assert child.exitcode == 0


def test_a_call_is_sent_again(proxied: Client, proxy: Proxy, pauses: list[float]) -> None:
    mirror = proxied.model("mirror")
    proxy.faults = ["queue_full", "rate_limited"]
    assert mirror.predict(text="a")["text"] == ["a"]
    assert len(pauses) == 2 and min(pauses) >= 3
    proxy.faults = [BAD_GATEWAY, CUT]
    assert asyncio.run(mirror.apredict(text="a"))["text"] == ["a"]
    assert proxy.requests == 6


def test_retries_end(proxied: Client, proxy: Proxy, pauses: list[float]) -> None:
    proxy.faults = ["unavailable"] * 4
    with pytest.raises(errors.Unavailable, match="not now"):
        proxied.model("mirror").predict()
    assert proxy.requests == 3
    with pytest.raises(errors.Unavailable) as caught:
        proxied.model("mirror", timeout=2).predict()
    assert (proxy.requests, caught.value.retry_after) == (4, 3)


def test_a_sequence_never_counts_a_request_twice(proxied: Client, proxy: Proxy) -> None:
    total = proxied.model("sum", parameters={"sequence_id": 7})
    total.options(parameters={"sequence_start": True}).predict(x=1)
    proxy.faults = [LOSE_ANSWER]
    with pytest.raises(errors.Unavailable):
        total.predict(x=10)
    assert total.options(parameters={"sequence_end": True}).predict(x=100)["total"] == [111]


def read_stream(client: Client, text: str, words: list[str], *, in_loop: bool) -> None:
    async def read() -> None:
        async for outputs in client.model("words").astream(text=text):
            words.extend(outputs["word"])

    if in_loop:
        asyncio.run(read())
    else:
        for outputs in client.model("words").stream(text=text):
            words.extend(outputs["word"])


@pytest.mark.parametrize("in_loop", [False, True])
def test_streams(client: Client, in_loop: bool) -> None:
    words: list[str] = []
    sent = ["a\u2028b\x85", "\n\n", "long" * 100_000]
    read_stream(client, " ".join(sent), words, in_loop=in_loop)
    assert words == sent
    with pytest.raises(errors.ModelFailed):
        read_stream(client, "last fail", words, in_loop=in_loop)
    assert words == [*sent, "last"]


@pytest.mark.parametrize("in_loop", [False, True])
@pytest.mark.parametrize("fault", [LOSE_END, CUT, LOSE_ANSWER])
def test_a_cut_stream_raises_and_does_not_run_again(proxied: Client, proxy: Proxy, fault: str, in_loop: bool) -> None:
    proxy.faults = [fault]
    with pytest.raises(errors.Unavailable):
        read_stream(proxied, "a b c", [], in_loop=in_loop)
    assert proxy.requests == 1


def test_a_refused_stream_is_sent_again(proxied: Client, proxy: Proxy, pauses: list[float]) -> None:
    proxy.faults = ["queue_full"]
    assert [outputs["score"][0] for outputs in proxied.model("words").stream(text="a")] == [float("-inf")]


def test_leaving_a_stream_frees_the_model(client: Client) -> None:
    words = client.model("words")

    async def leave() -> None:
        async for _ in words.astream(text="forever"):
            break

    for _ in words.stream(text="forever"):
        break
    asyncio.run(leave())
    assert [outputs["word"] for outputs in words.stream(text="free")] == [["free"]]
