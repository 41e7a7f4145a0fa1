"""Submitted calls: handles, outcomes by poll and socket, pacing, cancelling, listing and notes."""

import asyncio
import json

import pytest
from aiohttp import web

from agent_reach import AgentReachClient
from agent_reach.errors import ReachError
from tests.harness.waiting import until

KINDS = {"kafka read": {"effect": "read"}, "direct read": {"effect": "read", "path": "direct"}, "write": {}}
every_kind = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
both_transports = pytest.mark.parametrize("transport", ["websocket", "http"])


@every_kind
async def test_the_handle_comes_first_and_any_edge_gives_the_outcome(scene, kind):
    tool, agent = await scene.tool(**kind), await scene.agent()
    tool.gate.clear()
    call_id = await agent.submit(tool, {"n": 1}, request_id="r")
    polling = asyncio.create_task(agent.outcome(call_id, edge=1))
    await until(lambda: tool.ledger)
    assert (await agent.outcome(call_id, wait=0.05))["state"] == "running"
    assert await agent.submit(tool, {"n": 1}, request_id="r", edge=1) == call_id
    tool.gate.set()
    call = await polling
    assert (call["state"], call["result"]) == ("succeeded", {"n": 1})
    repeat = await agent.call(tool, {"n": 1}, mode="submit", request_id="r")
    assert (repeat.status, repeat.json, len(tool.ledger)) == (200, call, 1)


@every_kind
async def test_the_socket_that_asked_hears_acceptance_and_outcome(scene, kind):
    tool, agent = await scene.tool(**kind), await scene.agent()
    socket = await agent.socket()
    asked = await socket.call(tool, {"n": 1}, mode="submit")
    accepted, ended = await socket.receive(), await socket.receive()
    assert [(each["type"], each["in_reply_to"]) for each in (accepted, ended)] == [
        ("tool.accepted", asked),
        ("tool.response", asked),
    ]
    assert (ended["payload"]["call_id"], ended["payload"]["data"]) == (accepted["payload"]["call_id"], {"n": 1})
    inbox = f"*{scene.cluster.settings.prefix}*inbox:outcome:{agent.id}"
    await until(lambda: not scene.cluster.redis.keys(inbox), timeout=2)  # else a sibling would get it too


async def test_an_outcome_waits_for_the_agent_to_return_on_another_edge(scene):
    tool, agent, other = await scene.tool(effect="read"), await scene.agent(), await scene.agent()
    tool.gate.clear()
    first, stranger = await agent.socket(), await other.socket(edge=1)
    await first.call(tool, {"n": 1}, mode="submit", request_id="r")
    call_id = (await first.receive())["payload"]["call_id"]
    await first.socket.close()
    tool.gate.set()
    await agent.outcome(call_id)
    pushed = await (await agent.socket(edge=1)).receive()
    assert (pushed["type"], pushed["payload"]["request_id"], pushed["payload"]["data"]) == (
        "tool.response",
        "r",
        {"n": 1},
    )
    await stranger.send("heartbeat", {})
    assert (await stranger.receive())["type"] == "heartbeat"


async def test_a_connected_agent_hears_what_it_submitted_over_http(scene):
    tool, agent = await scene.tool(), await scene.agent()
    socket = await agent.socket(edge=1)
    await until(
        lambda: any(scene.cluster.redis.zscore(key, agent.id) for key in scene.cluster.redis.keys("*present:*"))
    )
    call_id = await agent.submit(tool)
    assert (await socket.receive())["payload"]["call_id"] == call_id


async def test_another_agent_cannot_see_or_touch_a_call(scene):
    tool, agent, other = await scene.tool(effect="read"), await scene.agent(), await scene.agent()
    tool.gate.clear()
    call_id = await agent.submit(tool)
    await until(lambda: tool.ledger)
    path = f"/v1/calls/{call_id}"
    attempts = [other.get(path), other.request("DELETE", path), other.post(f"{path}/notes", {"text": "mine"})]
    assert [answer.code for answer in await asyncio.gather(*attempts)] == ["not_found"] * 3
    assert (await other.get(f"/v1/calls?state=running&agent_id={agent.id}")).json == {"calls": []}
    assert (await (await other.connect()).attach(call_id)).error.code == "not_found"
    assert [call["call_id"] for call in (await agent.get("/v1/calls?state=running")).json["calls"]] == [call_id]


async def test_cancelling_reads_frees_their_lane(scene):
    tool, agent = await scene.tool(effect="read"), await scene.agent()
    tool.gate.clear()
    running, queued, last = [await agent.submit(tool, {"n": n}) for n in range(3)]
    await until(lambda: tool.ledger)
    for call_id, started in ((queued, False), (running, True)):
        call = (await agent.request("DELETE", f"/v1/calls/{call_id}", edge=1)).json
        assert (call["state"], call["error"]["already_started"]) == ("cancelled", started)
    await until(lambda: len(tool.ledger) == 2)
    tool.gate.set()
    assert (await agent.outcome(last))["state"] == "succeeded"
    assert (await agent.request("DELETE", f"/v1/calls/{last}")).json["state"] == "succeeded"
    assert (await agent.outcome(running))["state"] == "cancelled"
    assert tool.seen("n") == [0, 2]


async def test_a_write_that_has_started_is_not_cancelled(scene):
    tool, agent = await scene.tool(), await scene.agent()
    tool.gate.clear()
    call_id = await agent.submit(tool)
    assert (await agent.request("DELETE", f"/v1/calls/{call_id}")).json["state"] == "running"
    tool.gate.set()
    assert (await agent.outcome(call_id))["state"] == "succeeded"


async def test_a_call_that_misses_its_deadline_never_runs(scene):
    tool, agent = await scene.tool(effect="read"), await scene.agent()
    tool.gate.clear()
    await agent.submit(tool, {"n": 0})
    error = (await agent.outcome(await agent.submit(tool, {"n": 1}, timeout_ms=700)))["error"]
    assert (error["code"], error["already_started"]) == ("timeout", False)
    tool.gate.set()
    await agent.outcome(await agent.submit(tool, {"n": 2}))
    assert tool.seen("n") == [0, 2]


async def test_submitted_reads_wait_for_the_rate_limit_in_order(scene):
    tool, agent = await scene.tool(effect="read", rate_limit={"qps": 0.001, "burst": 2}), await scene.agent()
    calls = [await agent.submit(tool, {"n": n}) for n in range(5)]
    await agent.outcome(calls[1])
    assert (await agent.call(tool)).code == "rate_limited"
    assert (await agent.outcome(calls[2], wait=0.2))["state"] == "queued"
    await scene.redefine(tool, rate_limit={"qps": 50, "burst": 1})
    assert [(await agent.outcome(call_id))["state"] for call_id in calls] == ["succeeded"] * 5
    assert tool.seen("n") == [0, 1, 2, 3, 4]


async def test_retry_after_holds_back_every_edge_and_the_submitted_read(scene):
    async def busy(visit):
        return web.Response(status=429, headers={"retry-after": "200"})

    tool, agent = await scene.tool(busy, effect="read", path="direct"), await scene.agent()
    call_id = await agent.submit(tool)
    await until(lambda: scene.cluster.redis.keys(f"*pause:{tool.name}"))
    assert [(await agent.call(tool, edge=edge)).code for edge in (0, 1)] == ["rate_limited"] * 2
    assert (await agent.outcome(call_id, wait=0.2))["state"] == "queued"
    assert len(tool.ledger) == 1


async def test_a_submitted_read_outlasts_throttling_and_an_outage(scene):
    setbacks = [web.Response(status=429, headers={"retry-after": "0"}), web.Response(status=503)]

    async def recovering(visit):
        return setbacks.pop(0) if setbacks else {"ok": True}

    tool, agent = await scene.tool(recovering, effect="read", retries=0), await scene.agent()
    assert (await agent.outcome(await agent.submit(tool)))["result"] == {"ok": True}


@both_transports
async def test_sdk_handles_await_poll_cancel_and_reattach(scene, transport):
    tool, agent = await scene.tool(effect="read"), await scene.agent()
    tool.gate.clear()
    connection = await agent.connect(transport=transport)
    kept, dropped = [await connection.submit(tool.name, {"n": n}) for n in range(2)]
    with pytest.raises(TimeoutError):
        await kept.result(0.05)
    assert (await kept.poll()).status == "pending"
    assert (await dropped.cancel()).state == (await dropped).state == "cancelled"
    attached = (await agent.connect(edge=1, transport=transport)).attach(kept.call_id)
    tool.gate.set()
    assert (await kept).data == (await attached).data == {"n": 0}
    with pytest.raises(ReachError, match="no tool"):
        await connection.submit(f"{scene.space}.missing")


@both_transports
async def test_the_blocking_client_does_the_same(scene, transport):
    tool, agent = await scene.tool(effect="read"), await scene.agent()
    tool.gate.clear()
    loop, observed = asyncio.get_running_loop(), []

    def program():
        with AgentReachClient(agent.id, scene.cluster.edges[0].url, agent.key, transport=transport) as client:
            client.on_tool_response(lambda response: observed.append(response.state))
            kept, dropped = [client.submit(tool.name, {"n": n}) for n in range(2)]
            assert kept.poll().status == "pending"
            assert dropped.cancel().state == dropped.result(15).state == "cancelled"
            loop.call_soon_threadsafe(tool.gate.set)
            assert kept.result(15).data == client.attach(kept.call_id).result(15).data == {"n": 0}

    await asyncio.to_thread(program)
    await until(lambda: set(observed) == {"cancelled", "succeeded"})


async def test_an_unknown_write_is_listed_and_settled_with_notes(scene):
    tool, agent = await scene.tool(timeout_ms=100), await scene.agent()
    tool.gate.clear()
    call_id = await agent.submit(tool, {"n": 1})
    assert (await agent.outcome(call_id))["state"] == "unknown"
    tool.gate.set()

    async def notes():
        return (await agent.outcome(call_id)).get("notes")

    assert (await until(notes))[0]["result"] == {"n": 1}
    assert (await scene.reach("calls", "note", call_id, "the ledger has it")).out == f"{call_id} is unknown\n"
    listed, shown = await asyncio.gather(
        scene.reach("calls", "ls", "--state", "unknown", "--agent", agent.id), scene.reach("calls", "show", call_id)
    )
    assert call_id in listed.out and "the ledger has it" in listed.out
    assert json.loads(shown.out) == await agent.outcome(call_id)
    await until(lambda: len(scene.cluster.audit(call_id=call_id, kind="note")) == 2)


async def test_only_an_unknown_call_takes_notes(scene):
    tool, agent = await scene.tool(), await scene.agent()
    call_id = (await agent.call(tool)).json["call_id"]
    assert (await agent.post(f"/v1/calls/{call_id}/notes", {"text": "settled"})).code == "conflict"


async def test_the_command_line_lists_and_cancels(scene):
    tool, agent = await scene.tool(effect="read"), await scene.agent()
    tool.gate.clear()
    call_id = await agent.submit(tool)
    await until(lambda: tool.ledger)
    listed = await scene.reach("calls", "ls", "--tool", tool.name, "--json")
    assert [(call["call_id"], call["state"]) for call in json.loads(listed.out)] == [(call_id, "running")]
    assert (await scene.reach("calls", "cancel", call_id, key=agent.key)).out == f"{call_id} is cancelled\n"
