"""Submitted calls, jobs and batches through SIGKILL of everything."""

import asyncio
from collections import Counter, defaultdict
from contextlib import suppress

import aiohttp
import pytest
from aiohttp import web
from standardwebhooks import Webhook

from agent_reach.wire import TERMINAL_STATES
from reach_cli.embedded.services import embedded_services
from tests.harness.scene import Client
from tests.harness.waiting import until

pytestmark = pytest.mark.faults
CALLS = 5000


@pytest.fixture(scope="module")
def own_services(tmp_path_factory):
    with embedded_services(tmp_path_factory.mktemp("doomed")) as services:
        yield services


def crash_and_restart(processes, servers=()):
    for each in (*processes, *servers):
        each.kill()
    for server in servers:
        server.launch()
    for server in servers:
        server.wait_until_serving()
    for process in processes:
        process.launch()
    for process in processes:
        process.wait_until_ready()


async def crash_everything(cluster):
    await asyncio.to_thread(crash_and_restart, cluster.processes, (cluster.services.valkey, cluster.services.kafka))


async def tool_that_stalls(scene, after, **definition):
    """It holds every request after the first so many, until its gate is set again."""

    async def handler(visit):
        if len(tool.ledger) >= after and not tool.has_stalled:
            tool.has_stalled = True
            tool.gate.clear()
        return visit.params

    tool = await scene.tool(handler, **definition)
    tool.has_stalled = False
    return tool


async def test_submitted_calls_with_callbacks_survive(own_scene, own_services):
    scene = await own_scene(own_services, edges=2)
    read = await tool_that_stalls(scene, 500, effect="read", concurrency=16)
    write = await tool_that_stalls(scene, 2000, concurrency=16, timeout_ms=8000)
    agent, receiver, accepted = await scene.agent(), await scene.server(), {}

    async def submit(tool, numbers):
        for n in numbers:
            options = {"mode": "submit", "request_id": f"r{n}", "callback_url": receiver.url, "edge": n // 2 % 2}

            async def answered(n=n, options=options):
                with suppress(aiohttp.ClientError):
                    answer = await agent.call(tool, {"n": n}, **options)
                    return (answer.status == 202 or answer.json.get("state") in TERMINAL_STATES) and answer.json

            accepted[n] = (await until(answered, timeout=120, interval=0.5))["call_id"]

    feeds = {read: iter(range(0, CALLS, 2)), write: iter(range(1, CALLS, 2))}
    submitting = asyncio.gather(*(submit(tool, numbers) for tool, numbers in feeds.items() for _ in range(32)))
    await until(lambda: write.has_stalled and write.in_flight and read.has_stalled and read.in_flight, timeout=90)
    accepted_before, run_before = len(accepted), len(read.ledger) + len(write.ledger)
    await crash_everything(scene.cluster)
    read.gate.set()
    write.gate.set()
    await submitting
    await until(lambda: len({visit.headers["webhook-id"] for visit in receiver.ledger}) == CALLS, 90, interval=0.5)

    webhook, heard = Webhook((await agent.get("/v1/callback-secret")).json["secret"]), defaultdict(list)
    for visit in receiver.ledger:
        call = webhook.verify(visit.body, dict(visit.headers))["data"]
        heard[call["call_id"]].append(call)
    calls = {}
    for start in range(0, CALLS, 100):
        numbers = range(start, start + 100)
        calls |= zip(numbers, await asyncio.gather(*(agent.outcome(accepted[n], 0) for n in numbers)), strict=True)
    runs = Counter(write.seen("n"))
    assert max(runs.values()) == 1
    for n, call in calls.items():
        assert heard[call["call_id"]] and all(each == call for each in heard[call["call_id"]])
        if call["state"] == "succeeded":
            assert call["result"] == {"n": n}
        else:
            assert n % 2 and (call["state"] == "unknown" or not (call["error"]["already_started"] or runs[n])), call
    states = Counter(call["state"] for call in calls.values())
    assert 1 <= states["unknown"] <= 16 and states["failed"] <= 32
    await until(
        lambda: len(scene.cluster.audit(kind="call", mode="submit", outcome="succeeded")) == states["succeeded"]
    )
    print(f"at the crash {accepted_before} accepted, {run_before} run; {states}; {len(receiver.ledger)} callbacks")


async def test_jobs_of_both_styles_are_finished_after_a_full_restart(own_scene, own_services):
    restarted = False

    async def job(visit):
        if visit.request.method == "GET":
            return "polled" if restarted else web.Response(status=202)
        return web.Response(status=202, headers=visit.params)

    scene = await own_scene(own_services)
    polled = await scene.tool(job, long_running=True, poll_interval="100ms")
    # The restart takes longer than this, and the tool's silence meanwhile is not its fault.
    reporting = await scene.tool(job, long_running=True, heartbeat_timeout="4s")
    agent = await scene.agent()
    connection = await agent.connect()
    handles = [await connection.submit(reporting.name), await connection.submit(polled.name, {"location": "/job"})]
    await until(lambda: len(polled.ledger) > 1)
    await crash_everything(scene.cluster)
    restarted = True
    assert (await agent.outcome(handles[1].call_id, wait=60))["result"] == "polled"
    await Client(scene, None).post(reporting.ledger[0].headers["Reach-Report-Url"], {"result": "reported"})
    assert [(await handle.result(60)).data for handle in handles] == ["reported", "polled"]
    assert [visit.request.method for visit in reporting.ledger + polled.ledger].count("POST") == 2


async def test_batches_are_resumed_and_no_write_runs_twice(own_scene, own_services):
    scene = await own_scene(own_services)
    write = await tool_that_stalls(scene, 1300, timeout_ms=3000)
    idempotent = await tool_that_stalls(scene, 100, timeout_ms=3000, idempotent=True, retries=10)
    read = await tool_that_stalls(scene, 100, effect="read")
    agent, rows = await scene.agent(), [{"n": n} for n in range(1500)]
    connection = await agent.connect(transport="http")
    batches = [await connection.batch(tool.name, rows, concurrency=8) for tool in (write, idempotent, read)]
    await until(lambda: write.has_stalled and write.in_flight == 8, timeout=60)
    await crash_everything(scene.cluster)
    for tool in (write, idempotent, read):
        tool.gate.set()
    ended = [await batch.result(60) for batch in batches]
    assert sorted(write.seen("n")) == list(range(1500))
    assert [(batch.succeeded, batch.unknown) for batch in ended] == [(1492, 8), (1500, 0), (1500, 0)]
    assert [item.data async for item in batches[2].items()] == rows
    assert [item.index async for item in batches[0].raw_items()] == list(range(1500))


async def test_a_handle_follows_its_call_to_another_edge(own_scene):
    scene = await own_scene(edges=2)
    tool, agent = await scene.tool(effect="read"), await scene.agent()
    tool.gate.clear()
    urls = [edge.url for edge in scene.cluster.edges]
    connections = [await agent.connect(urls, transport=transport) for transport in ("websocket", "http")]
    handles = [await connection.submit(tool.name, {"n": n}) for n, connection in enumerate(connections)]
    scene.cluster.edges[0].kill()
    tool.gate.set()
    assert [(await handle.result(60)).data for handle in handles] == [{"n": 0}, {"n": 1}]


async def test_a_batch_whose_start_redis_did_not_confirm_may_have_started(own_scene, own_services):
    scene = await own_scene(own_services, streams=0)
    tool, agent = await scene.tool(), await scene.agent()

    async def rows():
        yield b"{}\n"
        await until(lambda: scene.cluster.redis.keys(f"*{scene.cluster.settings.prefix}*blobs"))
        own_services.valkey.kill()

    error = (await agent.post(f"/v1/batches?tool_name={tool.name}", data=rows())).error
    await asyncio.to_thread(own_services.valkey.start)
    assert (error["code"], error["already_started"]) == ("unavailable", True)
