"""Outcomes delivered to `callback_url`. The test cluster makes three attempts, and lists only 127.0.0.1."""

import json

import pytest
from aiohttp import web
from standardwebhooks import Webhook, WebhookVerificationError

from tests.harness.waiting import until


def answering(*statuses):
    """A handler that gives these statuses in turn, and then 204."""
    left = list(statuses)

    async def handler(visit):
        return web.Response(status=left.pop(0) if left else 204)

    return handler


async def verified(agent, visit):
    secret = (await agent.get("/v1/callback-secret")).json["secret"]
    return Webhook(secret).verify(visit.body, dict(visit.headers))


async def dead_letters(client, count):
    async def listed():
        letters = (await client.get("/v1/dlq")).json["dead_letters"]
        return len(letters) == count and letters

    return await until(listed)


@pytest.mark.parametrize("effect", ["read", "write"])
async def test_a_callback_is_the_call_signed_for_its_agent(scene, effect):
    tool, receiver = await scene.tool(effect=effect), await scene.server()
    agent, other = await scene.agent(), await scene.agent()
    call_id = await agent.submit(tool, {"city": "上海", "n": 10**30}, callback_url=receiver.url + "hook?a=1")
    [visit] = await until(lambda: receiver.ledger)
    message = await verified(agent, visit)
    assert (message["type"], message["data"]) == ("call.succeeded", await agent.outcome(call_id))
    assert visit.request.path_qs == "/hook?a=1"
    with pytest.raises(WebhookVerificationError):
        await verified(other, visit)


async def test_failures_and_cancellations_call_back_too(scene):
    tool, agent, receiver = await scene.tool(answering(404), effect="read"), await scene.agent(), await scene.server()
    tool.gate.clear()
    await agent.submit(tool, callback_url=receiver.url)
    await (await (await agent.connect()).submit(tool.name, callback_url=receiver.url)).cancel()
    tool.gate.set()
    await until(lambda: len(receiver.ledger) == 2)
    assert sorted(receiver.seen("type")) == ["call.cancelled", "call.failed"]


async def test_attempts_share_one_id_and_stop_at_success(scene):
    tool, agent, receiver = await scene.tool(), await scene.agent(), await scene.server(answering(500, 404))
    await agent.submit(tool, callback_url=receiver.url)
    await until(lambda: len(receiver.ledger) == 3)
    await until(lambda: not scene.cluster.redis.keys(f"*inbox:*:{agent.id}"))
    assert len({visit.headers["webhook-id"] for visit in receiver.ledger}) == 1
    assert len({json.dumps((await verified(agent, visit))["data"]) for visit in receiver.ledger}) == 1
    assert len(receiver.ledger) == 3


async def test_a_dead_letter_is_listed_and_redriven(scene):
    tool, agent, receiver = await scene.tool(), await scene.agent(), await scene.server(answering(500, 500, 500))
    call_id = await agent.submit(tool, callback_url=receiver.url)
    [letter] = await dead_letters(agent, 1)
    assert (letter["call_id"], letter["attempts"], letter["reason"]) == (call_id, 3, "the receiver answered 500")
    assert call_id in (await scene.reach("dlq", "ls", "--agent", agent.id)).out
    await until(lambda: [record for record in scene.cluster.records("dlq") if record["id"] == call_id])
    assert json.loads((await scene.reach("dlq", "redrive", call_id, "--json")).out) == {"redriven": 1}
    await until(lambda: len(receiver.ledger) == 4)
    assert receiver.ledger[3].headers["webhook-id"] == receiver.ledger[0].headers["webhook-id"]
    assert (await agent.get("/v1/dlq")).json == {"dead_letters": []}
    assert len(tool.ledger) == 1


async def test_dead_letters_belong_to_their_agent(scene):
    tool, receiver = await scene.tool(), await scene.server(answering(410, 410))
    agent, other = await scene.agent(), await scene.agent()
    calls = [await agent.submit(tool, callback_url=receiver.url) for _ in range(2)]
    assert [letter["attempts"] for letter in await dead_letters(agent, 2)] == [1, 1]
    assert (await other.get(f"/v1/dlq?agent_id={agent.id}")).json == {"dead_letters": []}
    assert (await other.post("/v1/dlq/redrive", {"call_id": calls[0]})).code == "not_found"
    assert (await other.post("/v1/dlq/redrive", {"agent_id": agent.id})).json == {"redriven": 0}
    assert (await agent.post("/v1/dlq/redrive", {})).json == {"redriven": 2}
    await until(lambda: len(receiver.ledger) == 4)


async def test_a_revoked_agent_gets_no_callback(scene):
    tool, agent, receiver = await scene.tool(), await scene.agent(), await scene.server()
    tool.gate.clear()
    await agent.submit(tool, callback_url=receiver.url)
    await until(lambda: tool.ledger)
    await scene.operator.post(f"/v1/admin/agents/{agent.id}/revoke")
    tool.gate.set()

    async def given_up():
        return (await scene.operator.get(f"/v1/dlq?agent_id={agent.id}")).json["dead_letters"]

    assert "revoked" in (await until(given_up))[0]["reason"]
    assert not receiver.ledger


async def test_a_new_secret_version_changes_the_secret(scene):
    agent = await scene.agent()
    before = (await agent.get("/v1/callback-secret")).json
    await scene.apply(agents=[{"agent_id": agent.id, "callback_secret_version": 2}])
    assert (await agent.get("/v1/callback-secret")).json["secret"] != before["secret"]


async def test_a_stuck_receiver_holds_up_no_other_agent(scene):
    tool, stuck, receiver = await scene.tool(), await scene.server(), await scene.server()
    stuck.gate.clear()
    unlucky, agent = await scene.agent(), await scene.agent()
    for _ in range(70):
        await unlucky.submit(tool, callback_url=stuck.url)
    await until(lambda: stuck.in_flight >= 64)
    await agent.submit(tool, callback_url=receiver.url)
    await until(lambda: receiver.ledger)
    assert stuck.most_in_flight == 64
    stuck.gate.set()
    await until(lambda: len(stuck.ledger) == 70)


async def test_a_callback_needs_a_submitted_call(scene):
    tool, agent, receiver = await scene.tool(), await scene.agent(), await scene.server()
    assert (await agent.call(tool, callback_url=receiver.url)).code == "bad_request"
    assert not tool.ledger


async def test_loopback_is_refused_unless_listed(own_scene):
    scene = await own_scene(callback_hosts="", streams=0)
    tool, agent, receiver = await scene.tool(), await scene.agent(), await scene.server()
    error = (await agent.call(tool, mode="submit", callback_url=receiver.url)).error
    assert (error["code"], error["already_started"]) == ("forbidden", False)
    assert "callback_hosts" in error["message"]
    assert not tool.ledger
