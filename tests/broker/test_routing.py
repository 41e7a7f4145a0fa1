"""Weights, ejection and retries against real endpoints."""

import asyncio
from collections import Counter

import pytest
from aiohttp import web

from tests.harness.waiting import until


async def broken(visit):
    return web.Response(status=500, text="boom")


async def spread(scene, servers, weights, **definition):
    endpoints = [{"url": server.url, "weight": weight} for server, weight in zip(servers, weights, strict=True)]
    return await scene.tool(endpoints=endpoints, **definition)


@pytest.mark.parametrize("effect", ["read", "write"])
async def test_weights_are_exact_and_zero_drains(scene, effect):
    servers = [await scene.server() for _ in range(3)]
    tool, agent = await spread(scene, servers, (60, 30, 10), effect=effect), await scene.agent()
    for n in range(100):
        await agent.call(tool, edge=n % 2)
    assert [len(server.ledger) for server in servers] == [60, 30, 10]
    tool.definition["endpoints"][0]["weight"] = 0
    await scene.redefine(tool)
    for _ in range(20):
        await agent.call(tool)
    assert [len(server.ledger) for server in servers] == [60, 45, 15]


async def test_a_failing_endpoint_is_ejected_probed_and_taken_back(scene):
    good, bad = await scene.server(), await scene.server(broken)
    tool, agent = await spread(scene, (good, bad), (1, 1), effect="read"), await scene.agent()
    assert {(await agent.call(tool)).status for _ in range(40)} == {200}
    assert len(bad.ledger) < 10
    failures, bad.handler = len(bad.ledger), good.handler

    async def back_in_rotation():
        assert (await agent.call(tool)).status == 200
        return len(bad.ledger) >= failures + 5

    await until(back_in_rotation)


async def test_a_write_moves_to_another_endpoint_only_if_it_was_never_sent(scene):
    good, down, bad = await scene.server(), await scene.server(), await scene.server(broken)
    await down.stop()
    agent = await scene.agent()
    unreachable, failing = await spread(scene, (down, good), (9, 1)), await spread(scene, (bad, good), (9, 1))
    assert {(await agent.call(unreachable)).status for _ in range(30)} == {200}
    answer = await agent.call(failing)
    assert (answer.code, answer.error["already_started"]) == ("tool_failed", True)
    assert (len(good.ledger), len(bad.ledger)) == (30, 1)


async def test_retries_stay_within_their_budget(scene):
    tool, agent = await scene.tool(broken, effect="read"), await scene.agent()
    connection = await agent.connect()
    assert (await connection.call_tool(tool.name)).error.code == "tool_failed"
    assert len(tool.ledger) == 3
    responses = await asyncio.gather(*(connection.call_tool(tool.name) for _ in range(300)))
    assert Counter(response.error.code for response in responses) == {"tool_failed": 300}
    assert len(tool.ledger) < 450
