"""Both SDK clients against a real broker."""

import asyncio
import queue

import pytest
from aiohttp import web

import agent_reach
from agent_reach import AgentConnection, AgentReachClient, ReachError
from agent_reach.backoff import pause_after
from tests.harness.cluster import free_port
from tests.harness.proxy import Proxy
from tests.harness.waiting import until

both_transports = pytest.mark.parametrize("transport", ["websocket", "http"])


def test_the_public_names():
    assert {"AgentReachClient", "AgentConnection", "reach_logger"} <= set(agent_reach.__all__) <= set(dir(agent_reach))


@both_transports
async def test_a_response_says_what_happened(scene, transport):
    tool, agent = await scene.tool(params_schema={"required": ["n"]}), await scene.agent()
    connection = await agent.connect(transport=transport)
    params = {"n": 2**70, "x": 1.0, "city": "上海"}
    good = await connection.call_tool(tool.name, params, request_id="r")
    assert (good.status, good.state, good.error, good.request_id) == ("success", "succeeded", None, "r")
    assert repr(good.raise_for_status().data) == repr(params)
    bad = await connection.call_tool(tool.name, {})
    assert (bad.status, bad.error.code, bad.error["already_started"]) == ("error", "invalid_params", False)
    with pytest.raises(ReachError, match="invalid_params"):
        bad.raise_for_status()
    assert (await connection.call_tool(tool.name, {"n": "x" * (5 << 20)})).error.code == "too_large"
    with pytest.raises(ValueError, match="JSON"):
        await connection.call_tool(tool.name, {"n": float("nan")})
    assert len(tool.ledger) == 1


@both_transports
async def test_connecting_fails_with_its_reason(scene, transport):
    agent, url = await scene.agent(), scene.cluster.edges[0].url
    nowhere = f"http://127.0.0.1:{free_port()}"
    for broker, key, code in ((url, "rk_wrong", "unauthenticated"), (nowhere, agent.key, "unavailable")):
        with pytest.raises(ReachError) as failure:
            await AgentConnection(agent.id, broker, key, transport=transport).connect()
        assert failure.value.code == code
    for works in (url.replace("http", "ws") + "/connect", url + "/", [nowhere, url]):
        async with AgentConnection(agent.id, works, agent.key, transport=transport) as connection:
            assert (await connection.register())["agent_id"] == agent.id


@both_transports
async def test_narrowed_tags_outlive_a_reconnection(scene, transport):
    tool, agent = await scene.tool(required_tags=["b"]), await scene.agent(tags=["a", "b"])
    async with Proxy(scene.cluster.edges[0].port) as proxy:
        connection = await agent.connect(proxy.url, transport=transport)
        with pytest.raises(ReachError, match="forbidden"):
            await connection.register(["c"])
        await connection.register(["a"])
        assert await connection.list_tools() == []
        proxy.cut()
        assert (await connection.call_tool(tool.name)).error.code == "forbidden"


async def test_what_was_not_answered_is_resent_in_order_to_another_edge(scene):
    tool, agent = await scene.tool(), await scene.agent()
    async with Proxy(scene.cluster.edges[0].port) as proxy:
        connection = await agent.connect(proxy.url)

        def send(numbers):
            return [asyncio.ensure_future(connection.call_tool(tool.name, {"n": n})) for n in numbers]

        proxy.drops_replies = True
        calls = send(range(100))
        await until(lambda: len(tool.ledger) >= 20)
        proxy.target_port = scene.cluster.edges[1].port
        proxy.cut()
        calls += send(range(100, 200))
        await until(lambda: calls[0].done())
        calls += send(range(200, 220))
        assert [response.data for response in await asyncio.gather(*calls)] == [{"n": n} for n in range(220)]
    assert tool.seen("n") == list(range(220))


async def test_a_refused_resend_does_not_claim_that_nothing_ran(scene):
    tool, agent = await scene.tool(), await scene.agent()
    async with Proxy(scene.cluster.edges[0].port) as proxy:
        connection = await agent.connect(proxy.url)
        proxy.drops_replies = True
        call = asyncio.ensure_future(connection.call_tool(tool.name))
        await until(lambda: proxy.dropped)
        await scene.redefine(tool, required_tags=["new"])
        proxy.cut()
        error = (await call).error
    assert (error.code, error.already_started) == ("forbidden", True)


async def test_a_result_that_python_cannot_read_is_an_error_and_no_hang(scene):
    async def huge_number(visit):
        return web.Response(text="9" * 5000, content_type="application/json")

    tool, agent = await scene.tool(huge_number), await scene.agent()
    response = await (await (await agent.connect()).submit(tool.name)).result(10)
    assert (response.state, response.error.code, response.error.already_started) == ("succeeded", "too_large", True)


async def test_a_revoked_agent_stops_trying(scene):
    tool, agent = await scene.tool(), await scene.agent()
    connection = await agent.connect()
    await scene.operator.post(f"/v1/admin/agents/{agent.id}/revoke")
    assert [(await connection.call_tool(tool.name)).error.code for _ in range(2)] == ["unauthenticated"] * 2


async def test_closing_answers_the_calls_that_still_wait(scene):
    tool, agent = await scene.tool(), await scene.agent()
    connection = await agent.connect()
    tool.gate.clear()
    call = asyncio.ensure_future(connection.call_tool(tool.name))
    await until(lambda: tool.ledger)
    await connection.close()
    assert ((await call).error.code, (await call).error.already_started) == ("unavailable", True)
    tool.gate.set()


def test_reconnection_backs_off_with_jitter_and_longer_when_busy():
    for failures, longest in ((0, 1), (1, 2), (2, 4), (6, 60), (5000, 60)):
        pauses = {pause_after(failures) for _ in range(20)}
        assert len(pauses) > 1 and all(longest / 2 <= pause <= longest for pause in pauses)
    assert pause_after(0, ReachError("busy", "", retry_after_ms=6000)) > 6


async def test_the_blocking_client(scene):
    tool, agent = await scene.tool(effect="read"), await scene.agent(tags=["a"])
    seen = queue.Queue()

    def use():
        client = AgentReachClient(agent.id, scene.cluster.edges[0].url, api_key=agent.key, heartbeat_interval=20)

        @client.on_tool_response
        def observe(response):
            if response.data == {"n": 1}:
                client.call_tool(tool.name, {"n": 2})  # an observer may call the client
            seen.put(response.data)

        client.connect()
        assert client.register(tags=["a"])["tags"] == ["a"]
        client.start_loop()
        assert client.call_tool(tool.name, {"n": 1}, timeout=5, request_id="r").data == {"n": 1}
        assert [seen.get(timeout=5) for _ in range(2)] == [{"n": 1}, {"n": 2}]
        client.close()
        with pytest.raises(RuntimeError, match="not connected"):
            client.call_tool(tool.name)

    await asyncio.to_thread(use)
