"""Each way of delivering events: order, attempts, dead letters and replay."""

import asyncio
import json
from datetime import UTC, datetime

import pytest
from aiohttp import web

from agent_reach import AgentReachClient
from agent_reach.subscriber import Subscriber
from tests.harness.events import Inbox, Tally, member, publish, publish_numbers, subscribe
from tests.harness.waiting import until


@pytest.mark.parametrize("way", ["websocket", "http", "webhook", "tool"])
async def test_a_failing_event_holds_up_its_own_key_only(scene, way):
    agent, tried, done = await member(scene), [], []

    def works(name):
        tried.append(name)
        if succeeds := name != "a1" or "b2" in done:
            done.append(name)
        return succeeds

    async def handle(event):
        assert works(event.id)

    async def answer(visit):
        return web.json_response({}, status=200 if works(visit.params.get("data", visit.params)["name"]) else 500)

    fields = {}
    if way in ("webhook", "tool"):
        server = await scene.tool(answer, effect="read")
        fields = {"tool": server.name} if way == "tool" else {"webhook_url": server.url}
    else:
        connection = await agent.connect(1, transport=way)
    inbox = await subscribe(agent, max_attempts=100, **fields)
    await publish(agent, "a1", "a2")
    if not fields:
        await connection.subscribe(name="all", handler=handle)
    await until(lambda: tried)
    await publish(agent, "b1", "b2", "a3")
    await inbox.reaches(lag=0, dead=0)
    await until(lambda: len(done) == 5)
    assert done == ["b1", "b2", "a1", "a2", "a3"]
    assert len(tried) - tried.count("a1") == 4


async def test_the_blocking_client_publishes_and_subscribes(scene):
    agent, got, type = await member(scene), [], f"{scene.space}.made"
    client = AgentReachClient(agent.id, scene.cluster.edges[1].url, agent.key)
    scene.exits.push_async_callback(asyncio.to_thread, client.close)

    def handle(event):
        got.append(event.data)
        if event.data < 3:
            client.publish(type, event.data + 1)

    await asyncio.to_thread(client.connect)
    name = await asyncio.to_thread(client.subscribe, f"{scene.space}.*", handle)
    await asyncio.to_thread(client.publish, type, 1)
    await until(lambda: got == [1, 2, 3])
    await asyncio.to_thread(client.unsubscribe, name)
    assert (await agent.get("/v1/subscriptions")).json == {"subscriptions": []}


async def test_server_sent_events(scene):
    agent = await member(scene)
    inbox = await subscribe(agent)
    await agent.post("/v1/events", data=f'{{"type": "{scene.space}.a", "data": [1,\r\n2]}}')
    url = f"{scene.cluster.edges[1].url}{inbox.path}/stream"
    for query in ("", "?auto_ack=true"):
        async with scene.http.get(url + query, headers=agent.headers) as stream:
            assert await stream.content.readuntil(b"\n\n") == b":\n\n"
            id, data = (await stream.content.readuntil(b"\n\n")).strip().splitlines()
            assert (id[:4], json.loads(data.removeprefix(b"data: "))["data"]) == (b"id: ", [1, 2])
            await inbox.reaches(lag=0 if query else 1)


async def test_replicas_share_the_keys_and_keep_each_in_order(scene):
    agent, tally, shares, both = await member(scene), Tally(), [0, 0], asyncio.Event()
    inbox = await subscribe(agent)
    for edge in range(2):

        async def handle(event, edge=edge):
            shares[edge] += 1
            if all(shares):
                both.set()
            await both.wait()
            await tally.handle(event)

        connection = await agent.connect(edge)
        await connection.subscribe(name="all", handler=handle, max_in_flight=4)
    await publish_numbers(connection, f"{scene.space}.n", range(300), keys=20)
    await until(lambda: tally.count == 300)
    await inbox.reaches(lag=0)
    assert tally.has_in_order(300, keys=20)
    assert tally.deliveries == 300


async def test_silence_uses_up_attempts_and_dead_events_can_be_redriven(scene):
    agent = await member(scene)
    inbox = await subscribe(agent, ack_timeout="100ms", max_attempts=2)
    await publish(agent, "a1", "a2")
    await inbox.reaches(lag=2, in_flight=0)
    pulls = [await inbox.pull() for _ in range(3)]
    attempts = [{id: each["attempt"] for id, each in pulled.items()} for pulled in pulls]
    assert attempts == [{"a1": 1, "a2": 1}, {"a1": 2, "a2": 1}, {"a2": 1}]
    assert (await inbox.settle(pulls[0].values()), await inbox.settle(pulls[2].values())) == (0, 1)
    [dead] = (await agent.get(f"{inbox.path}/dead")).json["dead_letters"]
    assert (dead["event"]["id"], dead["attempts"], "ack_timeout" in dead["reason"]) == ("a1", 2, True)
    assert (await agent.post(f"{inbox.path}/redrive")).json == {"redriven": 1}
    assert (await inbox.pull())["a1"]["attempt"] == 1


async def test_going_offline_uses_no_attempts(scene):
    agent = await member(scene)
    inbox = await subscribe(agent, max_attempts=1)
    await publish(agent, "a1")
    for edge in (0, 1, 0):
        socket = await agent.socket(edge)
        await socket.send("event.subscribe", {"subscription": "all"})
        [pushed] = [each for each in [await socket.receive(), await socket.receive()] if each["type"] == "event"]
        [delivery] = pushed["payload"]["data"]["events"]
        assert delivery["attempt"] == 1
        await socket.socket.close()
    assert await inbox.ids(1) == ["a1"]


async def test_a_webhook_is_signed_retried_under_one_id_and_given_up(scene):
    hook = await scene.server(lambda visit: asyncio.sleep(0, web.Response(status=500)))
    agent = await member(scene)
    inbox = await subscribe(agent, webhook_url=hook.url)
    await publish(agent, "a1")
    await inbox.reaches(dead=1, lag=0)
    assert hook.seen("id") == ["a1"] * 3
    assert len({visit.headers["webhook-id"] for visit in hook.ledger}) == 1
    assert hook.ledger[0].headers["webhook-signature"].startswith("v1,")
    assert (await agent.post(f"{inbox.path}/pull", {})).code == "conflict"


async def test_a_resting_webhook_is_left_alone_until_it_is_due(scene):
    hook = await scene.server(lambda visit: asyncio.sleep(0, web.Response(status=429, headers={"Retry-After": "600"})))
    agent, redis = await member(scene), scene.cluster.redis
    await subscribe(agent, webhook_url=hook.url)
    await publish(agent, "a1")
    await until(lambda: hook.ledger)
    [schedule] = redis.keys(f"*{scene.cluster.settings.prefix}*events_due")
    due_in = []

    def watched_past_the_readers_leaving():
        [due] = [at for inbox, at in redis.zrange(schedule, 0, -1, withscores=True) if agent.id.encode() in inbox]
        if due_in or due / 1000 - redis.time()[0] > 200:
            due_in.append(due / 1000 - redis.time()[0])
        return len(due_in) > 50

    await until(watched_past_the_readers_leaving)
    assert min(due_in) > 200


async def test_a_write_runs_once_per_event_through_an_outage_and_a_repeat(scene):
    tool, agent = await scene.tool(), await member(scene)
    inbox = await subscribe(agent, tool=tool.name, max_attempts=100)
    await tool.stop()
    await publish(agent, "a1", "a1", "a2")
    await until(lambda: scene.cluster.logs().count(f'"unavailable", "tool_name": "{tool.name}"') >= 2)
    await tool.start()
    await inbox.reaches(lag=0, dead=0)
    assert tool.seen("name") == ["a1", "a2"]
    assert tool.ledger[0].headers["Reach-Agent-Id"] == agent.id


async def test_replay_starts_at_a_time_and_keeps_to_the_filter(scene):
    agent = await member(scene)
    witness = await subscribe(agent, "witness")
    await publish(agent, "a1", "a2", "a3", "a4")
    since = (await witness.take(4))[1]["time"]
    inbox = await subscribe(agent, filter={"name": ["a1", "a2", "a4", "a5"]})
    assert (await agent.post(f"{inbox.path}/replay", {"since": since})).status == 200
    await publish(agent, "a5")
    assert await inbox.ids(3) == ["a2", "a4", "a5"]
    assert (await agent.post(f"{inbox.path}/replay", {"since": datetime.now(UTC).isoformat()})).status == 200
    await inbox.reaches(lag=0)


async def test_a_handler_that_awaits_something_cancelled_has_failed(scene):
    agent, attempts = await member(scene), []

    async def handle(event):
        attempts.append(event.attempt)
        raise asyncio.CancelledError

    await (await agent.connect()).subscribe(f"{scene.space}.*", handle, name="all", max_attempts=1)
    await publish(agent, "a1", "a2")
    await Inbox(agent, "all").reaches(dead=2)
    assert attempts == [1, 1]


async def test_the_sdk_drops_only_what_the_broker_has_taken_back():
    acked = []

    async def send_acks(acks):
        acked.extend(acks.ack_ids)

    def deliveries(*ack_ids):
        event = dict.fromkeys(("id", "type", "source", "time"), "")
        return [{"ack_id": id, "attempt": 1, "event": event | {"partitionkey": id[0]}} for id in ack_ids]

    subscriber = Subscriber("s", lambda event: None, concurrency=1)
    subscriber.take(deliveries("a1", "a2", "b1"), send_acks, "old socket")
    subscriber.take(deliveries("a1 again", "a2 again"), send_acks, "new socket")
    subscriber.forget_waiting("old socket")
    await subscriber.idle.wait()
    await subscriber.close()
    assert acked == ["a1 again", "a2 again"]
