import asyncio

import pytest
from proxy import BAD_GATEWAY, CUT, LOSE_ANSWER, Proxy

from jetinfer import Client, errors


def test_a_task_is_found_by_its_id(client: Client) -> None:
    task = client.task(client.model("mirror", version=1).submit(text="a").id)
    outputs, status = task.result(), task.status()
    assert (outputs["text"], outputs.version) == (["a"], 1)
    assert (status.model, status.state, status.attempts, status.error) == ("mirror", "succeeded", 1, None)
    with pytest.raises(errors.Conflict):
        task.cancel()
    with pytest.raises(errors.NotFound):
        client.task(f"{task.id}/result").result()


def test_a_task_has_its_priority(client: Client) -> None:
    mirror = client.model("mirror", priority="low")
    assert mirror.submit(text="a").status().priority == "low"
    assert mirror.options(priority="normal").submit(text="a").status().priority == "normal"


def test_a_failed_task_raises_its_error(client: Client) -> None:
    task = client.model("mirror", parameters={"fail": "refuse"}).submit()
    with pytest.raises(errors.InvalidInput, match="as asked"):
        task.result()
    assert isinstance(task.status().error, errors.InvalidInput)


def test_waiting_and_cancelling(client: Client) -> None:
    task = client.model("mirror").options(delay=3600).submit()
    for timeout in (0, 0.05):
        with pytest.raises(TimeoutError, match="is still queued"):
            task.result(timeout)
    assert task.cancel().state == task.cancel().state == "cancelled"
    with pytest.raises(errors.Cancelled):
        task.result()


def test_the_async_forms(client: Client) -> None:
    async def run() -> None:
        async with client:
            assert (await (await client.model("mirror").asubmit(text="a")).aresult())["text"] == ["a"]
            late = await client.model("mirror").options(delay=3600).asubmit()
            with pytest.raises(errors.NotFinished):
                await late.aresult(0.01)
            assert not (await late.astatus()).finished
            assert (await late.acancel()).finished

    asyncio.run(run())


def test_a_key_names_one_task(client: Client) -> None:
    order = client.model("mirror").options(key="order 17 é")
    assert order.submit(text="a").id == order.submit(text="a").id
    with pytest.raises(errors.Conflict):
        order.submit(text="b")


def test_lost_answers_make_one_task(proxied: Client, proxy: Proxy, pauses: list[float]) -> None:
    counter = proxied.model("counter")
    proxy.faults = [LOSE_ANSWER, "unavailable", CUT]
    with pytest.raises(errors.Unavailable) as caught:
        counter.submit(name="once")
    proxy.faults = [LOSE_ANSWER]
    assert counter.options(key=caught.value.key).submit(name="once").result()["runs"] == [1]
    assert counter.submit(name="once").result()["runs"] == [2]


def test_a_wait_outlasts_an_outage(proxied: Client, proxy: Proxy, pauses: list[float]) -> None:
    task = proxied.model("mirror").submit(text="a")
    proxy.faults = [BAD_GATEWAY, "unavailable", LOSE_ANSWER] * 4
    assert task.result()["text"] == ["a"]
    assert not proxy.faults
