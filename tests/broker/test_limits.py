"""Rate limits, max_in_flight, and the limits that bound a backlog."""

import asyncio
import time

import pytest
from aiohttp import web

from tests.harness.waiting import until

both_paths = pytest.mark.parametrize("effect", ["read", "write"])


@both_paths
async def test_a_rate_limit_holds_across_two_edges(scene, effect):
    tool = await scene.tool(effect=effect, concurrency=16, rate_limit={"qps": 100, "burst": 10})
    agent = await scene.agent()
    refusals = []

    async def press(edge):
        while len(tool.ledger) < 160:
            if (answer := await agent.call(tool, edge=edge)).status != 200:
                refusals.append(answer)

    began = time.monotonic()
    await asyncio.gather(*(press(n % 2) for n in range(8)))
    assert len(tool.ledger) <= 10 + 100 * (time.monotonic() - began)
    assert {(each.status, each.code, each.error["already_started"]) for each in refusals} == {
        (429, "rate_limited", False)
    }
    assert all(0 < each.error["retry_after_ms"] <= 10 and each.headers["Retry-After"] == "1" for each in refusals)


@both_paths
async def test_each_limit_counts_what_it_says(scene, effect):
    rare = {"qps": 0.001, "burst": 2}
    each, total = (
        await scene.tool(effect=effect, rate_limit=rare),
        await scene.tool(effect=effect, total_rate_limit=rare),
    )
    free = await scene.tool(effect=effect)
    one, two, thrifty = await scene.agent(), await scene.agent(), await scene.agent(rate_limit=rare)

    async def statuses(*calls):
        return [(await agent.call(tool)).status for agent, tool in calls]

    assert await statuses((one, each), (one, each), (one, each), (two, each)) == [200, 200, 429, 200]
    assert await statuses((one, total), (two, total), (two, total)) == [200, 200, 429]
    assert await statuses((thrifty, total), (thrifty, free), (thrifty, each), (thrifty, free)) == [429, 200, 200, 429]


async def test_a_refused_write_can_be_sent_again_under_its_request_id(scene):
    tool, agent = await scene.tool(rate_limit={"qps": 0.001}), await scene.agent()
    await agent.call(tool)
    refused = await agent.call(tool, request_id="r")
    assert refused.code == "rate_limited" and "call_id" not in refused.json
    await scene.redefine(tool, rate_limit=None)
    assert (await agent.call(tool, request_id="r")).status == 200


@both_paths
async def test_max_in_flight_holds_for_all_agents_together(scene, effect):
    tool = await scene.tool(effect=effect, max_in_flight=3)
    agents = [await scene.agent() for _ in range(8)]
    tool.gate.clear()
    calls = asyncio.gather(*(agent.call(tool, edge=n % 2) for agent in agents for n in range(4)))
    await until(lambda: tool.in_flight == 3)
    tool.gate.set()
    assert {answer.status for answer in await calls} == {200}
    assert tool.most_in_flight == 3


async def test_a_tools_retry_after_holds_back_every_node(scene):
    async def slow_down(visit):
        return web.Response(status=429, headers={"Retry-After": "30"})

    tool, agent = await scene.tool(slow_down), await scene.agent()
    first = await agent.call(tool)
    assert (first.code, first.error["retry_after_ms"]) == ("tool_failed", 30_000)
    await scene.redefine(tool, effect="read")
    for edge in (0, 1):
        held = await agent.call(tool, edge=edge)
        assert held.code == "rate_limited" and 20_000 < held.error["retry_after_ms"] <= 30_000
    assert len(tool.ledger) == 1


async def test_backlogs_are_bounded_and_free_up_again(own_scene):
    scene = await own_scene(max_backlog_calls=5, max_node_calls=12)
    read, write = await scene.tool(effect="read"), await scene.tool()
    agent, other = await scene.agent(), await scene.agent()
    socket, others_socket = await agent.socket(), await other.socket()
    read.gate.clear()
    write.gate.clear()
    for tool, room in ((read, 5), (write, 6)):
        ids = [await socket.call(tool, {}) for _ in range(room + 1)]
        refusal = await socket.receive()
        assert (refusal["in_reply_to"], refusal["payload"]["error"]["code"]) == (ids[-1], "backlog_full")
    ids = [await others_socket.call(read, {}) for _ in range(2)]
    refusal = await others_socket.receive()
    assert (refusal["in_reply_to"], refusal["payload"]["error"]["code"]) == (ids[-1], "busy")
    read.gate.set()
    write.gate.set()
    assert {(await socket.receive())["type"] for _ in range(11)} == {"tool.response"}
    assert [(await agent.call(tool)).status for tool in (read, write)] == [200, 200]
    assert not list(scene.cluster.redis.scan_iter(f"*{scene.cluster.settings.prefix}*backlog*"))
