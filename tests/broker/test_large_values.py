"""Results and parameters that go by reference."""

import asyncio
import hashlib
import os

import pytest
from aiohttp import web

from agent_reach import AgentReachClient
from tests.harness.cluster import TOOL_SECRET
from tests.harness.waiting import until

INLINE_LIMIT = 512 << 10
LARGE = {"text": "上海" * 300_000}
KINDS = {"kafka read": {"effect": "read"}, "direct read": {"effect": "read", "path": "direct"}, "write": {}}


async def sized(visit):
    return "x" * (visit.params["size"] - len('""'))


@pytest.mark.parametrize("mode", ["wait", "submit"])
@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
async def test_large_parameters_and_results_pass_unchanged(scene, kind, mode):
    tool, agent = await scene.tool(**kind), await scene.agent()
    call = (await agent.call(tool, LARGE, mode=mode)).json
    call = await agent.outcome(call["call_id"]) if mode == "submit" else call
    ref, sent = call["result_ref"], tool.ledger[0]
    assert "result" not in call and sent.params == LARGE
    assert (ref["size"], ref["sha256"]) == (len(sent.body), hashlib.sha256(sent.body).hexdigest())
    assert (await agent.get(ref["url"])).body == sent.body


async def test_the_limit_is_exact(scene):
    tool, agent = await scene.tool(sized), await scene.agent()
    assert "result" in (await agent.call(tool, {"size": INLINE_LIMIT})).json
    assert (await agent.call(tool, {"size": INLINE_LIMIT + 1})).json["result_ref"]["size"] == INLINE_LIMIT + 1


async def test_only_the_owner_reads_a_result(scene):
    tool, agent, other = await scene.tool(), await scene.agent(), await scene.agent()
    url = (await agent.call(tool, LARGE)).json["result_ref"]["url"]
    assert (await other.get(url)).code == "not_found"
    assert (await other.get(url, headers={"Authorization": ""})).code == "unauthenticated"
    assert (await other.get(url, headers={"reach-act-as": agent.id})).code == "forbidden"
    assert (await scene.operator.get(url, headers={"reach-act-as": agent.id})).json == LARGE


async def test_large_parameters_do_not_lose_their_place_in_the_lane(scene):
    tool, agent = await scene.tool(effect="read"), await scene.agent()
    socket = await agent.socket()
    for n, padding in enumerate((LARGE, {}, LARGE, {})):
        await socket.call(tool, {"n": n} | padding, mode="submit")
    await until(lambda: len(tool.ledger) == 4)
    assert tool.seen("n") == [0, 1, 2, 3]


async def test_a_stored_result_is_masked_and_never_served_as_a_page(scene):
    async def page(visit):
        return web.Response(text=f"<p>{visit.headers['Authorization']}</p>" * 50_000, content_type="text/html")

    tool = await scene.tool(page, auth={"mode": "bearer", "credential_id": "test_key"})
    agent = await scene.agent()
    ref = (await agent.call(tool)).json["result_ref"]
    stored = await agent.get(ref["url"])
    assert (stored.headers["content-type"], len(stored.body)) == ("application/octet-stream", ref["size"])
    assert ref["content_type"].startswith("text/html") and TOOL_SECRET.encode() not in stored.body


async def test_a_result_that_breaks_off_is_no_result(scene):
    async def breaking(visit):
        response = web.StreamResponse(headers={"content-length": "9000000"})
        await response.prepare(visit.request)
        await response.write(os.urandom(7_000_000))
        visit.request.transport.close()
        return response

    tool, agent = await scene.tool(breaking), await scene.agent()
    call = (await agent.call(tool)).json
    assert (call["state"], call.get("result_ref")) == ("unknown", None)
    await until(lambda: not list(scene.cluster.folder.glob(f"blobs/*/{call['call_id']}/*")))


@pytest.mark.parametrize("transport", ["websocket", "http"])
async def test_the_sdk_fetches_a_stored_result_by_itself(scene, transport):
    tool, agent = await scene.tool(effect="read"), await scene.agent()
    connection = await agent.connect(transport=transport)
    assert (await connection.call_tool(tool.name, LARGE)).data == LARGE
    assert (await (await connection.submit(tool.name, LARGE))).data == LARGE

    def program():
        with AgentReachClient(agent.id, scene.cluster.edges[1].url, agent.key, transport=transport) as client:
            return client.call_tool(tool.name, LARGE).data

    assert await asyncio.to_thread(program) == LARGE


async def test_a_result_over_the_limit_is_refused_after_the_tool_ran(own_scene):
    scene = await own_scene(streams=0, max_result_bytes=1_000_000)
    tool, agent = await scene.tool(sized, effect="read", path="direct"), await scene.agent()
    error = (await agent.call(tool, {"size": 1_000_001})).error
    assert (error["code"], error["already_started"]) == ("too_large", True)
    assert "1000000" in error["message"]
