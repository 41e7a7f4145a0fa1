"""Batches at size, beside other calls, and through a tool's outage."""

import asyncio
import os

import pytest
from aiohttp import web

from reach_cli.bench.echo_tool import echo_tool
from tests.harness.waiting import until

pytestmark = pytest.mark.faults
SMALL, LARGE = map(int, os.environ.get("BATCH_SIZES", "8000,40000").split(","))
MB = 1 << 20


def numbered(count):
    return ({"n": n} for n in range(count))


async def test_memory_does_not_grow_with_the_batch(own_scene):
    scene = await own_scene()
    cluster, name = scene.cluster, f"{scene.space}.echo"
    connection = await (await scene.agent()).connect()

    def memory():
        used = cluster.redis.info("memory")["used_memory"]
        return {"edge": cluster.edges[0].memory, "streams": cluster.streams[0].memory, "redis": used}

    async def peak_memory(size):
        batch = await connection.batch(name, ({"n": n, "text": "x" * 200} for n in range(size)))
        samples = [memory()]
        while (await batch.poll(wait=0.1)).state == "running":
            samples.append(memory())
        expected = iter(range(size))
        async for item in batch.items():
            assert item.data["n"] == next(expected)
            if item.data["n"] % 5000 == 0:
                samples.append(memory())
        assert next(expected, None) is None
        return {part: max(sample[part] for sample in samples) / MB for part in samples[0]}

    with echo_tool() as url:
        await scene.apply([{"name": name, "endpoint": url, "effect": "read"}])
        small, large = await peak_memory(SMALL), await peak_memory(LARGE)
    print({part: f"{small[part]:.1f} -> {large[part]:.1f} MB" for part in small})
    assert large["redis"] - small["redis"] < 8
    assert large["edge"] - small["edge"] < 25 and large["streams"] - small["streams"] < 25


async def test_max_in_flight_holds_and_a_single_call_does_not_wait_for_the_batch(scene):
    single_is_answered = asyncio.Event()

    async def handler(visit):
        if visit.params["n"] >= 1000:
            await single_is_answered.wait()
        await asyncio.sleep(0.001)
        return visit.params

    tool, agent = await scene.tool(handler, effect="read", max_in_flight=4), await scene.agent()
    batch = await (await agent.connect()).batch(tool.name, numbered(5000))
    await until(lambda: len(tool.ledger) >= 1003, timeout=60)
    assert (await agent.call(tool, {"n": -1}, timeout_ms=15_000)).status == 200
    single_is_answered.set()
    crowd = await asyncio.gather(*(agent.call(tool, {"n": -1}, edge=n % 2) for n in range(20)))
    assert {answer.status for answer in crowd} == {200}
    assert (await batch.result(120)).succeeded == 5000
    assert tool.most_in_flight == 4


async def paused(batch):
    async def is_paused():
        return (await batch.poll()).paused

    await until(is_paused)


@pytest.mark.parametrize("kind", [{"effect": "read"}, {"idempotent": True}], ids=["read", "idempotent write"])
async def test_an_outage_fails_no_row(scene, kind):
    down = True

    async def handler(visit):
        return web.Response(status=503 if down and visit.params["n"] >= 300 else 200)

    tool, agent = await scene.tool(handler, **kind), await scene.agent()
    batch = await (await agent.connect()).batch(tool.name, numbered(1000), concurrency=16)
    await paused(batch)
    await tool.stop()
    assert (await batch.poll(wait=1)).paused
    down = False
    await tool.start()
    ended = await batch.result(60)
    assert (ended.succeeded, ended.paused) == (1000, False)


async def test_writes_wait_for_a_tool_that_refuses_connections(scene):
    async def handler(visit):
        if visit.params["n"] == 50:
            await listener.stop()  # this request is still answered
        response = web.Response()
        response.force_close()
        return response

    tool, agent = await scene.tool(handler), await scene.agent()
    [listener] = tool._runner.sites
    batch = await (await agent.connect()).batch(tool.name, numbered(100))
    await paused(batch)
    await tool.stop()
    await tool.start()
    assert (await batch.result(60)).succeeded == 100
    assert tool.seen("n") == list(range(100))


async def test_writes_that_are_answered_503_are_spent_slowly(scene):
    async def handler(visit):
        return web.Response(status=503 if down else 200)

    down, tool, agent = True, await scene.tool(handler), await scene.agent()
    batch = await (await agent.connect()).batch(tool.name, numbered(300))
    await paused(batch)
    await batch.poll(wait=1)
    down = False
    assert 0 < (await batch.result(60)).failed < 10
    await batch.retry()
    assert (await batch.result(60)).succeeded == 300
