"""Kafka and Redis going away, losing replies, filling up, or set up unsafely."""

import asyncio

import pytest

from reach_cli.embedded.services import embedded_services
from tests.harness.cluster import is_ready
from tests.harness.proxy import Proxy
from tests.harness.waiting import until

pytestmark = pytest.mark.faults


@pytest.fixture(scope="module")
def breakable(tmp_path_factory):
    with embedded_services(tmp_path_factory.mktemp("breakable")) as services:
        yield services


async def test_writes_go_on_while_kafka_is_stopped_and_their_audit_follows(own_scene, breakable):
    scene = await own_scene(breakable, edges=2)
    write, direct = await scene.tool(), await scene.tool(effect="read", path="direct")
    read, agent, doomed = await scene.tool(effect="read"), await scene.agent(), await scene.agent()
    assert (await agent.call(read)).status == 200
    doomed_socket = await doomed.socket(1)
    await asyncio.to_thread(breakable.kafka.stop)

    answers = [await agent.call(tool, {"n": n}, n % 2) for tool in (write, direct) for n in range(50)]
    assert {answer.status for answer in answers} == {200}

    async def refused_at_once():
        answer = await agent.call(read, timeout_ms=200)
        return answer.code == "unavailable" and not answer.error["already_started"]

    await until(refused_at_once)
    assert (await agent.call(read, mode="submit")).code == "unavailable"
    await scene.operator.post(f"/v1/admin/agents/{doomed.id}/revoke")
    assert (await doomed_socket.receive(timeout=2))["payload"]["error"]["code"] == "unauthenticated"
    scene.cluster.edges[1].kill()
    await asyncio.to_thread(scene.cluster.edges[1].launch().wait_until_ready)
    answers.append(await agent.call(write, edge=1))

    await asyncio.to_thread(breakable.kafka.start)
    made = {answer.json["call_id"] for answer in answers}
    await until(lambda: made <= {each["call_id"] for each in scene.cluster.audit(outcome="succeeded")}, timeout=60)

    async def reads_work():
        return (await agent.call(read)).status == 200

    await until(reads_work, timeout=60)


async def test_no_call_starts_while_redis_is_down_and_a_running_one_ends_after(own_scene, breakable):
    scene = await own_scene(breakable)
    write, read, agent = await scene.tool(), await scene.tool(effect="read"), await scene.agent()
    [edge] = scene.cluster.edges
    done = await agent.call(write, {"n": 1}, request_id="done")
    write.gate.clear()
    running = asyncio.ensure_future(agent.call(write, {"n": 2}))
    await until(lambda: write.in_flight)
    breakable.valkey.kill()
    write.gate.set()
    await until(lambda: not is_ready(edge.url))

    refusals = [await agent.call(read), await agent.call(write), await agent.call(write, {"n": 1}, request_id="done")]
    assert [(each.code, each.error["already_started"]) for each in refusals] == [
        ("unavailable", False),
        ("unavailable", False),
        ("unavailable", True),
    ]
    assert (await agent.get(f"/v1/calls/{done.json['call_id']}")).status == 503
    assert (await scene.reach("doctor")).code == 1

    await asyncio.to_thread(breakable.valkey.start)
    assert (await running).json["result"] == {"n": 2}
    await until(lambda: is_ready(edge.url))
    assert (await agent.call(write, {"n": 1}, request_id="done")).json == done.json
    assert (write.seen("n"), read.ledger) == ([1, 2], [])


async def test_a_lost_reply_from_redis_does_nothing_twice(own_scene, services):
    scene = await own_scene(edges=0)
    cluster, port = scene.cluster, services.valkey.endpoint.ports[0]
    async with Proxy(port) as proxy:
        cluster.env["REACH_REDIS_URL"] = cluster.env["REACH_REDIS_URL"].replace(f":{port}", f":{proxy.port}")
        cluster.edges.append(await asyncio.to_thread(cluster.launch("edge").wait_until_ready))
        tool, agent = await scene.tool(rate_limit={"qps": 0.001, "burst": 300}), await scene.agent()
        connection = await agent.connect()
        calls = asyncio.gather(*(connection.call_tool(tool.name, {"n": n}) for n in range(300)))
        for progress in range(10, 300, 40):
            await until(lambda progress=progress: len(tool.ledger) >= progress, interval=0.001)
            proxy.drops_replies, dropped = True, proxy.dropped
            await until(lambda dropped=dropped: proxy.dropped > dropped, interval=0.001)
            proxy.cut()
        assert {response.status for response in await calls} == {"success"}
    assert tool.seen("n") == list(range(300))
    assert [int(visit.headers["Reach-Seq"]) for visit in tool.ledger] == list(range(1, 301))
    await until(lambda: len(cluster.audit(kind="call")) == 300)


async def test_admission_stops_before_redis_is_full(own_scene, breakable):
    scene = await own_scene(breakable)
    tool, agent, redis = await scene.tool(concurrency=2), await scene.agent(), scene.cluster.redis
    tool.gate.clear()
    started = await agent.submit(tool, request_id="started")
    plenty = redis.config_get("maxmemory")["maxmemory"]
    redis.config_set("maxmemory", 1)
    try:

        async def refused():
            return (await agent.call(tool, timeout_ms=50)).code == "busy"

        await until(refused)
        tool.gate.set()
        assert (await agent.call(tool, request_id="started")).json["call_id"] == started
    finally:
        redis.config_set("maxmemory", plenty)


async def test_start_up_refuses_a_redis_that_may_lose_data(own_scene, breakable):
    scene = await own_scene(breakable, edges=0, streams=0)
    redis = scene.cluster.redis
    redis.config_set("appendfsync", "everysec")
    try:
        edge = scene.cluster.launch("edge")
        assert await asyncio.to_thread(edge.popen.wait, 30) == 1
        assert "appendfsync always" in edge.log.read_text()
    finally:
        redis.config_set("appendfsync", "always")
