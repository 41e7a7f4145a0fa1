"""Publishing events, and making and guarding subscriptions."""

import asyncio
import json

import pytest
from aiohttp import web

from agent_reach import ReachError
from tests.harness.events import Inbox, member, publish, subscribe
from tests.harness.waiting import until


async def test_an_event_is_a_cloudevent_with_its_data_unchanged(scene):
    agent = await member(scene)
    inbox = await subscribe(agent)
    data = '{"z": 1.0, "a": 123456789012345678901234567890, "city": "上海 🌧", "e": 1e400}'
    sent = await agent.post("/v1/events", data=f'{{"type": "{scene.space}.a", "key": 7, "data": {data}}}', edge=1)
    pulled = await agent.post(f"{inbox.path}/pull", {"wait": 15})
    assert data.encode() in pulled.body
    [delivery] = pulled.json["events"]
    wanted = {"specversion": "1.0", "id": sent.json["id"], "source": f"/agents/{agent.id}", "partitionkey": "7"}
    assert wanted.items() <= delivery["event"].items()


async def test_a_subscription_gets_what_matches_from_when_it_was_made(scene):
    agent = await member(scene)
    await publish(agent, "a0", type="x.made")
    by_pattern = await subscribe(agent, "pattern", "*.made")
    by_filter = await subscribe(agent, "filter", filter={"name": ["a0", "a2", "a4"]})
    await publish(agent, "a1", type="x.y.made")
    await publish(agent, "a2", "a3", type="x.gone")
    await publish(agent, "a4", type="x.made")
    assert (await by_pattern.ids(2), await by_filter.ids(2)) == (["a1", "a4"], ["a2", "a4"])


async def test_a_subscription_made_again_starts_afresh_and_one_that_is_changed_does_not(scene):
    agent = await member(scene)
    inbox = await subscribe(agent)
    await publish(agent, "a1")
    await inbox.reaches(lag=1)
    await subscribe(agent, max_attempts=3)
    old = await inbox.pull()
    assert list(old) == ["a1"]
    await agent.request("DELETE", inbox.path)
    assert (await agent.get(inbox.path)).code == "not_found"
    await subscribe(agent)
    await publish(agent, "a2")
    assert list(await inbox.pull()) == ["a2"]
    assert await inbox.settle(old.values()) == 0


async def test_a_tool_emits_the_named_fields_of_a_success_once(scene):
    async def answer(visit):
        return web.json_response(visit.params, status=visit.params.get("status", 200))

    tool = await scene.tool(answer, emits={"type": f"{scene.space}.made", "key": "id", "fields": ["id", "deep"]})
    agent = await member(scene)
    inbox = await subscribe(agent)
    await agent.call(tool, {"id": 1, "status": 500})
    for _ in range(2):
        call = (await agent.call(tool, {"id": 1, "private": "x"}, request_id="once")).json
    tool.handler = lambda visit: asyncio.sleep(0, {"id": 1, "deep": json.loads("[" * 200 + "]" * 200)})
    await agent.call(tool)
    made, deep = await inbox.take(2)
    assert (made["id"], made["traceid"], made["data"]) == (call["call_id"], call["trace_id"], {"id": 1})
    assert (made["source"], deep["partitionkey"], deep.get("data")) == (f"/tools/{tool.name}", "1", None)


async def test_bad_events_and_subscriptions_are_refused(scene):
    agent, type = await member(scene), f"{scene.space}.a"
    for event, code in [
        ([], "bad_request"),
        ({"type": f"{type}\n"}, "bad_request"),
        ({"type": type, "key": {}}, "bad_request"),
        ({"type": type, "hops": -1}, "bad_request"),
        ({"type": type, "data": "x" * 300_000}, "too_large"),
        ({"type": type, "data": json.loads("[" * 70 + "]" * 70)}, "too_large"),
    ]:
        assert (await agent.post("/v1/events", event)).code == code, event
    for fields in [
        {"pattern": ""},
        {"filter": {"a": {}}},
        {"filter": {"a." * 1000: 1}},
        {"ack_timeout": "1ms"},
        {"ack_timeout": "9" * 30 + "d"},
        {"webhook_url": "ftp://127.0.0.1/"},
        {"webhook_url": "http://127.0.0.1/", "tool": "t"},
        {"since": 0},
    ]:
        assert (await agent.request("PUT", "/v1/subscriptions/s", {"pattern": type} | fields)).status == 400, fields
    assert await (await subscribe(agent)).settle({"ack_id": id} for id in ("", "1.1.0", "x.²", "1." + "9" * 5000)) == 0


async def test_an_agent_keeps_to_its_patterns(scene):
    space, tool = scene.space, await scene.tool()
    agent = await scene.agent(allow=[], publish=[f"{space}.mine", "reach.*"], subscribe=[f"{space}.a.*"])
    connection = await agent.connect()
    types = (f"{space}.other", "reach.gap", f"{space}.mine")
    *refused, accepted = await asyncio.gather(*(connection.publish(t, id="e") for t in types), return_exceptions=True)
    assert ([each.code for each in refused], accepted) == (["forbidden"] * 2, "e")
    for pattern, fields in [("*", {}), (f"{space}.*", {}), (f"{space}.a*", {}), (f"{space}.a.b", {"tool": tool.name})]:
        with pytest.raises(ReachError) as refusal:
            await connection.subscribe(pattern, **fields)
        assert refusal.value.code == "forbidden"


async def test_an_agent_cannot_touch_the_subscription_of_another(scene):
    owner, other = await member(scene), await member(scene)
    inbox = await subscribe(owner)
    await publish(owner, "a1")
    pulled = await inbox.pull()
    for path in (inbox.path, f"/v1/subscriptions/{owner.id}%2Fall"):
        for method, route, body in [
            *(("GET", route, None) for route in ("", "/dead", "/stream")),
            *(("POST", route, {}) for route in ("/pull", "/ack", "/redrive")),
            ("POST", "/replay", {"since": "2020-01-01T00:00:00Z"}),
            ("DELETE", "", None),
        ]:
            for query in ("", f"?agent_id={owner.id}"):
                assert (await other.request(method, path + route + query, body)).status in (400, 404), route
    assert (await other.get("/v1/subscriptions")).json == {"subscriptions": []}
    socket = await other.socket()
    await socket.send("event.subscribe", {"subscription": "all"})
    assert (await socket.receive())["payload"]["error"]["code"] == "not_found"
    assert await (await subscribe(other, agent_id=owner.id)).settle(pulled.values()) == 0
    assert await inbox.settle(pulled.values()) == 1


async def test_taking_a_pattern_away_stops_an_open_reader(scene):
    agent = await member(scene)
    inbox, socket = await subscribe(agent), await agent.socket()
    await socket.send("event.subscribe", {"subscription": "all"})
    await socket.receive()
    await scene.apply(agents=[{"agent_id": agent.id}])
    error = (await socket.receive())["payload"]["error"]
    assert (error["code"], error["details"]) == ("forbidden", {"subscription": "all"})
    assert (await agent.post(f"{inbox.path}/pull", {})).code == "forbidden"


async def test_a_file_declares_and_prunes_only_its_own_subscriptions(own_scene):
    scene = await own_scene(max_subscriptions=2)
    agent = await member(scene)
    patterns = [f"{scene.space}.*"]
    agents = [{"agent_id": agent.id, "publish": patterns, "subscribe": patterns}]

    async def apply(*flags, **subscription):
        declared = [{"name": "declared", "agent_id": agent.id} | subscription] if subscription else []
        manifest = json.dumps({"agents": agents, "subscriptions": declared})
        return await scene.reach("apply", "-f", "-", *flags, stdin=manifest.encode())

    assert "may not subscribe" in (await apply(pattern="*")).err
    assert (await apply(pattern=patterns[0])).code == 0
    declared = Inbox(agent, "declared")
    await subscribe(agent, "own")
    await publish(agent, "a1")
    assert await declared.ids(1) == ["a1"]
    narrower = {"pattern": f"{scene.space}.x"}
    assert (await agent.request("PUT", "/v1/subscriptions/third", narrower)).code == "too_large"
    assert (await agent.request("PUT", declared.path, narrower)).code == "conflict"
    assert (await agent.request("DELETE", declared.path)).code == "forbidden"
    assert (await apply("--prune")).code == 0
    assert [each["name"] for each in (await agent.get("/v1/subscriptions")).json["subscriptions"]] == ["own"]
    assert not scene.cluster.redis.keys(f"*{agent.id}/declared/*")


async def test_a_loop_of_events_and_calls_stops_at_the_hop_limit(scene):
    tool = await scene.tool(emits={"type": f"{scene.space}.again", "fields": ["name"]})
    agent, hops = await member(scene), []
    inbox, connection = await subscribe(agent, "tool", "again", tool=tool.name), await agent.connect()

    async def echo(event):
        hops.append(event.hops)
        await connection.publish(event.type)

    await connection.subscribe(f"{scene.space}.echo", echo, name="echo", max_attempts=1)
    await publish(agent, "a1", type="again")
    await publish(agent, "b1", type="echo")
    for each in (inbox, Inbox(agent, "echo")):
        await each.reaches(dead=1, lag=0)
    assert (len(tool.ledger), hops) == (16, list(range(17)))
    assert "hop limit" in (await agent.get(f"{inbox.path}/dead")).json["dead_letters"][0]["reason"]


async def test_the_commands(scene):
    agent, type = await member(scene), f"{scene.space}.made"
    inbox, whose = await subscribe(agent, max_attempts=1), ("--agent", agent.id)

    async def reach(*arguments, **options):
        run = await scene.reach(*arguments, **options)
        assert run.code == 0, run.err
        return run.out

    assert await reach("event", "publish", type, '{"n": 1}', "--key", "k", "--id", "e1", "--as", agent.id) == "e1\n"
    await inbox.settle(failed=(await inbox.pull()).values())
    tailed = json.loads(await reach("event", "tail", type, "--since", "1m", "--count", 1, key=agent.key))
    assert (tailed["data"], tailed["partitionkey"]) == ({"n": 1}, "k")
    [listed] = json.loads(await reach("subscription", "ls", "--json", key=agent.key))
    assert (listed["name"], listed["lag"], listed["dead"]) == ("all", 0, 1)
    assert "e1" in await reach("dlq", "ls", "--subscription", "all", *whose)
    for command in (("dlq", "redrive", "--subscription", "all"), ("subscription", "replay", "all", "--since", "1m")):
        await reach(*command, *whose)
        assert await inbox.ids(1) == ["e1"]
    await reach("subscription", "rm", "all", *whose)
    assert (await agent.get(inbox.path)).code == "not_found"
    await until(lambda: [each for each in scene.cluster.records("dlq") if each["agent_id"] == agent.id])
