"""Edges and stream processors that are killed, frozen or drained."""

import asyncio
import signal

import pytest
from confluent_kafka import Producer

from reach_core.store.kafka import client_config, topic_name
from tests.harness.cluster import is_ready
from tests.harness.waiting import until

pytestmark = pytest.mark.faults


async def test_killing_the_dispatcher_mid_call_loses_nothing(own_scene):
    scene = await own_scene()
    side_by_side, ordered = await scene.tool(effect="read"), await scene.tool(effect="read", concurrency=1)
    agent = await scene.agent()
    connection = await agent.connect()
    side_by_side.gate.clear()
    ordered.gate.clear()
    tools = (side_by_side, ordered)
    waiting = asyncio.gather(*(connection.call_tool(tool.name, {"n": n}) for tool in tools for n in range(100)))
    handles = [await connection.submit(side_by_side.name, {"n": n}) for n in range(100, 200)]
    await until(lambda: side_by_side.in_flight == 65 and ordered.in_flight == 1)
    scene.cluster.streams[0].kill()
    scene.cluster.streams[0].launch()
    side_by_side.gate.set()
    ordered.gate.set()
    assert [response.data for response in await waiting] == [{"n": n} for n in range(100)] * 2
    assert [(await handle.result(60)).data for handle in handles] == [{"n": n} for n in range(100, 200)]
    assert ordered.seen("n") == [0, *range(100)]
    assert [int(visit.headers["Reach-Seq"]) for visit in ordered.ledger] == [1, *range(1, 101)]
    await until(lambda: len(scene.cluster.audit(kind="call", outcome="succeeded")) == 300)


async def test_a_new_dispatcher_skips_what_finished_behind_a_slow_read(own_scene):
    scene = await own_scene(partitions=1)
    slow, quick, agent = await scene.tool(effect="read"), await scene.tool(effect="read"), await scene.agent()
    slow.gate.clear()
    stuck = asyncio.ensure_future(agent.call(slow))
    await until(lambda: slow.ledger)
    for _ in range(50):
        await agent.call(quick)
    [first] = scene.cluster.streams
    first.terminate()
    await until(lambda: first.popen.poll() is not None)
    slow.gate.set()
    first.launch()
    assert (await stuck).status == 200
    assert (len(slow.ledger), len(quick.ledger)) == (2, 50)


async def test_killing_an_edge_runs_no_write_twice_and_keeps_the_lane_in_order(own_scene):
    scene = await own_scene(edges=2)
    plain, safe = await scene.tool(timeout_ms=2000), await scene.tool(timeout_ms=2000, idempotent=True)
    agent = await scene.agent()
    connection = await agent.connect([edge.url for edge in scene.cluster.edges])
    plain.gate.clear()
    safe.gate.clear()
    calls = [asyncio.gather(*(connection.call_tool(tool.name, {"n": n}) for n in range(20))) for tool in (plain, safe)]
    await until(lambda: plain.ledger and safe.ledger)
    scene.cluster.edges[0].kill()
    plain.gate.set()
    safe.gate.set()
    assert [response.state for response in await calls[0]] == ["unknown"] + ["succeeded"] * 19
    assert [response.state for response in await calls[1]] == ["succeeded"] * 20
    assert (plain.seen("n"), safe.seen("n")) == (list(range(20)), [0, *range(20)])
    await until(lambda: len(scene.cluster.audit(kind="call")) == 40)


async def test_writes_queued_on_a_frozen_edge_are_given_up_and_never_run(own_scene):
    scene = await own_scene(edges=2)
    tool, agent = await scene.tool(), await scene.agent()
    tool.gate.clear()
    await agent.submit(tool, {"n": 0}, edge=1)
    socket = await agent.socket()
    for n in (1, 2):
        await socket.call(tool, {"n": n})

    async def both_queued():
        return len((await agent.get("/v1/calls?state=queued")).json["calls"]) == 2

    await until(both_queued)
    scene.cluster.edges[0].popen.send_signal(signal.SIGSTOP)
    tool.gate.set()
    assert (await agent.call(tool, {"n": 3}, edge=1)).status == 200
    scene.cluster.edges[0].popen.send_signal(signal.SIGCONT)
    errors = [(await socket.receive())["payload"]["error"] for _ in range(2)]
    assert [(error["code"], error["already_started"]) for error in errors] == [("unavailable", False)] * 2
    assert (await agent.call(tool, {"n": 4})).status == 200
    assert tool.seen("n") == [0, 3, 4]


async def test_a_rolling_restart_fails_no_call(own_scene):
    scene = await own_scene(edges=2, streams=2)
    read, write, agent = await scene.tool(effect="read"), await scene.tool(), await scene.agent(replicas=10)
    connection = await agent.connect([edge.url for edge in scene.cluster.edges])
    restarting, responses = True, []

    async def keep_calling(tool):
        while restarting:
            responses.append(await connection.call_tool(tool.name, {"n": len(responses)}))

    load = asyncio.gather(keep_calling(read), keep_calling(write))
    for process in scene.cluster.processes:
        process.terminate()
        assert await asyncio.to_thread(process.popen.wait) == 0
        await asyncio.to_thread(process.launch().wait_until_ready)
        so_far = len(read.ledger), len(write.ledger)
        await until(lambda so_far=so_far: len(read.ledger) > so_far[0] and len(write.ledger) > so_far[1], timeout=30)
    restarting = False
    await load
    assert [response.error for response in responses if response.error] == []
    assert len(set(write.seen("n"))) == len(write.ledger)
    assert "Traceback" not in scene.cluster.logs()


async def test_a_draining_edge_is_not_ready_but_answers_what_it_took(own_scene):
    scene = await own_scene()
    tool, agent = await scene.tool(), await scene.agent()
    [edge] = scene.cluster.edges
    socket = await agent.socket()
    tool.gate.clear()
    taken = await socket.call(tool, {})
    await until(lambda: tool.ledger)
    edge.terminate()
    await until(lambda: not is_ready(edge.url))
    assert (await agent.call(tool)).error["details"] == {"draining": True}
    tool.gate.set()
    reply = await socket.receive()
    assert (reply["type"], reply["in_reply_to"]) == ("tool.response", taken)
    assert await asyncio.to_thread(edge.popen.wait, 20) == 0


async def test_an_undecodable_record_is_dead_lettered_and_blocks_nothing(own_scene):
    scene = await own_scene(partitions=1)
    tool, agent = await scene.tool(effect="read"), await scene.agent()
    await agent.call(tool)
    poison = [b"", b"not avro", scene.cluster.messages("calls")[0].value()[:30]]
    producer = Producer(client_config(scene.cluster.settings))
    for value in poison:
        producer.produce(topic_name(scene.cluster.settings, "calls"), value)
    assert producer.flush(10) == 0
    assert (await agent.call(tool)).status == 200
    await until(lambda: [letter["value"] for letter in scene.cluster.records("dlq")] == poison)


async def test_a_lane_of_100_000_calls_neither_pauses_its_partition_nor_fills_memory(own_scene):
    scene = await own_scene(partitions=1)
    deep, near = await scene.tool(effect="read", timeout="10m"), await scene.tool(effect="read")
    agent, neighbour = await scene.agent(), await scene.agent()
    [streams] = scene.cluster.streams
    await neighbour.call(near)
    before = streams.memory
    deep.gate.clear()
    socket = await agent.socket()
    for _ in range(100):
        for n in range(1000):
            await socket.call(deep, {"n": n}, mode="submit")
        assert {(await socket.receive())["type"] for _ in range(1000)} == {"tool.accepted"}
    assert (await neighbour.call(near)).status == 200
    assert streams.memory - before < 50 << 20
    await agent.submit(deep)  # the call that is running left room for one
    assert (await agent.call(deep, mode="submit")).code == "backlog_full"
    assert len(deep.ledger) == 1
