"""Envelopes, on a socket and over HTTP."""

import asyncio
import json

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from tests.harness.scene import Agent
from tests.harness.waiting import until


def envelope(agent, tool, **changes):
    payload = {"tool_name": tool.name, "request_id": "bad-r", "params": "PARAMS"}
    fields = {"version": "1.0", "message_id": "bad", "agent_id": agent.id, "type": "tool.call", "payload": payload}
    params = changes.pop("params", "{}")
    return json.dumps(fields | changes).replace('"PARAMS"', params)


BAD = {
    "cut off": (lambda *who: envelope(*who)[:-2], "bad_request"),
    "wrong field type": (lambda *who: envelope(*who, timestamp="now"), "bad_request"),
    "misspelt field": (lambda *who: envelope(*who).replace("request_id", "requestId"), "bad_request"),
    "unknown type": (lambda *who: envelope(*who, type="tool.response"), "bad_request"),
    "future version": (lambda *who: envelope(*who, version="2.0"), "bad_request"),
    "header in trace id": (lambda *who: envelope(*who, trace_id="t\n"), "bad_request"),
    "oversized": (lambda *who: envelope(*who, params=f'"{"x" * (4 << 20)}"'), "too_large"),
    "just too deep": (lambda *who: envelope(*who, params="[" * 65 + "]" * 65), "too_large"),
    "far too deep": (lambda *who: envelope(*who, params="[" * 100_000 + "]" * 100_000), "too_large"),
    "forged agent_id": (lambda *who: envelope(*who, agent_id="someone_else"), "forbidden"),
    "self-granted tags": (lambda *who: envelope(*who, type="register", payload={"tags": ["admin"]}), "forbidden"),
}
every_bad_envelope = pytest.mark.parametrize(("make", "code"), BAD.values(), ids=BAD)


@every_bad_envelope
async def test_a_bad_envelope_gets_its_error_and_harms_no_other_call(scene, make, code):
    tool, agent = await scene.tool(), await scene.agent()
    socket = await agent.socket()
    tool.gate.clear()
    before = await socket.call(tool, {"n": 1})
    await socket.socket.send(make(agent, tool))
    refusal = await socket.receive()
    assert (refusal["type"], refusal["in_reply_to"]) == ("tool.error", "bad")
    assert (refusal["payload"]["error"]["code"], refusal["payload"]["error"]["already_started"]) == (code, False)
    after = await socket.call(tool, {"n": 2})
    tool.gate.set()
    replies = [await socket.receive() for _ in range(2)]
    assert [(each["in_reply_to"], each["payload"]["data"]) for each in replies] == [
        (before, {"n": 1}),
        (after, {"n": 2}),
    ]


@every_bad_envelope
async def test_a_bad_envelope_gets_the_same_error_over_http(scene, make, code):
    tool, agent = await scene.tool(), await scene.agent()
    answer = await agent.post("/v1/envelopes", data=make(agent, tool))
    assert answer.status >= 400 and answer.json["payload"]["error"]["code"] == code
    assert not tool.ledger


async def test_frames_that_are_no_envelopes_at_all(scene):
    socket = await (await scene.agent()).socket()
    for junk in ("", "null", "[]", "hello", b"\xff\xfe", b'{"message_id": "\xff", "type": "heartbeat"}'):
        await socket.socket.send(junk)
        assert (await socket.receive())["payload"]["error"]["code"] == "bad_request"


async def test_the_five_core_types_are_enough(scene):
    tool, agent = await scene.tool(effect="read"), await scene.agent(tags=["a", "b"])
    socket = await agent.socket()
    await socket.send("register", {})
    assert (await socket.receive())["payload"]["data"]["tags"] == ["a", "b"]
    beat = await socket.send("heartbeat", {})
    assert (await socket.receive())["in_reply_to"] == beat
    deepest = json.loads("[" * 64 + "]" * 64)
    asked = await socket.send(
        "tool.call", {"tool_name": tool.name, "request_id": "r-9", "params": deepest}, trace_id="t-1"
    )
    reply = await socket.receive()
    expected = {
        "version": "1.0",
        "type": "tool.response",
        "in_reply_to": asked,
        "trace_id": "t-1",
        "agent_id": agent.id,
    }
    assert expected.items() <= reply.items()
    assert (reply["payload"]["request_id"], reply["payload"]["data"]) == ("r-9", deepest)
    assert await until(lambda: scene.cluster.audit(agent_id=agent.id, kind="register"))


async def test_a_repeated_message_id_is_dropped(scene):
    tool, agent = await scene.tool(), await scene.agent()
    socket = await agent.socket()
    for message_id in ("a", "a", "b"):
        await socket.send("tool.call", {"tool_name": tool.name}, message_id=message_id)
    assert [(await socket.receive())["in_reply_to"] for _ in range(2)] == ["a", "b"]
    assert len(tool.ledger) == 2


async def test_a_list_of_envelopes_is_one_session(scene):
    tagged, plain = await scene.tool(required_tags=["a"]), await scene.tool(effect="read")
    agent = await scene.agent(tags=["a"])
    payloads = [{"tool_name": plain.name}, {"tool_name": tagged.name}, {"tags": []}, {"tool_name": tagged.name}]
    envelopes = [
        {"message_id": str(n), "type": "register" if "tags" in payload else "tool.call", "payload": payload}
        for n, payload in enumerate(payloads)
    ]
    replies = (await agent.post("/v1/envelopes", envelopes)).json
    assert [reply["type"] for reply in replies] == ["tool.response", "tool.response", "register", "tool.error"]


async def test_a_socket_needs_an_agents_key(scene):
    for key, status in ((None, 401), ("rk_wrong", 401), (scene.cluster.operator_key, 403)):
        with pytest.raises(InvalidStatus) as refused:
            await Agent(scene, "nobody", key).socket()
        assert refused.value.response.status_code == status


async def test_connections_are_limited_across_edges_and_presence_counts_them(scene):
    agent = await scene.agent(replicas=2)
    sockets = [await agent.socket(n % 2) for n in range(20)]
    with pytest.raises(InvalidStatus) as refused:
        await agent.socket()
    assert json.loads(refused.value.response.body)["error"]["code"] == "busy"

    async def present(count):
        agents = (await scene.operator.get("/v1/admin/agents")).json["agents"]
        return next(each["sockets"] for each in agents if each["agent_id"] == agent.id) == count

    await until(lambda: present(20))
    await asyncio.gather(*(each.socket.close() for each in sockets))
    await until(lambda: present(0))


async def test_a_silent_socket_is_closed_and_one_with_a_heartbeat_is_not(own_scene):
    scene = await own_scene(streams=0, silence_timeout="600ms")
    tool, agent = await scene.tool(), await scene.agent()
    beating = await agent.connect(heartbeat_interval=0.1)
    for _ in range(2):
        with pytest.raises(ConnectionClosed, match="no heartbeat"):
            await (await agent.socket()).receive()
    assert (await beating.call_tool(tool.name, timeout=0.4)).status == "success"
    metrics = (await scene.operator.get("/metrics")).body.decode()
    assert f'reach_calls_total{{outcome="succeeded",tool="{tool.name}"}} 1.0' in metrics
