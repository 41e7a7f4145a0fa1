"""Providers, and the processes between them and their callers, that are killed or restarted."""

import asyncio
import signal
import sys

import pytest

from agent_reach import Capability
from tests.harness.cluster import clean_env, is_ready
from tests.harness.waiting import until

pytestmark = pytest.mark.faults

READS = 40  # more than a retry budget holds
STUCK_PROVIDER = """
import asyncio, sys
from agent_reach import AgentConnection, Capability

async def stall(payload):
    print("started", flush=True)
    await asyncio.Event().wait()

async def main(agent_id, url, space):
    offers = [Capability(f"{space}.{effect}", effect=effect, handler=stall) for effect in ("read", "write")]
    async with AgentConnection(agent_id, url, capabilities=offers):
        print("serving", flush=True)
        await asyncio.Event().wait()

asyncio.run(main(*sys.argv[1:]))
"""


async def stop(process):
    if process.returncode is None:
        process.kill()
    await process.wait()


@pytest.mark.parametrize("victim", ["provider", "its edge"])
async def test_killed_mid_call_a_read_moves_and_a_write_is_unknown(own_scene, victim):
    scene = await own_scene(edges=2)
    space, edge = scene.space, scene.cluster.edges[1]
    stuck, spare = [await scene.agent(provide=["*"]) for _ in range(2)]
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", STUCK_PROVIDER, stuck.id, edge.url, space,
        env=clean_env() | {"REACH_KEY": stuck.key}, stdout=-1,
    )  # fmt: skip
    scene.exits.push_async_callback(stop, process)
    assert await process.stdout.readline() == b"serving\n"
    caller, runs = await (await scene.agent()).connect(0), []
    reads = asyncio.gather(*(caller.call_tool(f"{space}.read", {"n": n}) for n in range(READS)))
    write = asyncio.create_task(caller.call_tool(f"{space}.write", {"n": "w"}, request_id="w"))
    handles = [await caller.submit(f"{space}.read", {"n": "submitted"})]
    for _ in range(READS + 2):
        assert await process.stdout.readline() == b"started\n"
    handles.append(await caller.submit(f"{space}.read", {"n": "queued"}))

    serving = await spare.connect(0, capabilities=[Capability(f"{space}.{e}", effect=e) for e in ("read", "write")])
    serving.on_invoke(lambda payload: runs.append(payload["n"]) or payload["n"])
    (process if victim == "provider" else edge).kill()

    assert [response.error or response.data for response in await reads] == list(range(READS))
    assert [(await handle).data for handle in handles] == ["submitted", "queued"]
    for response in (await write, await caller.call_tool(f"{space}.write", {"n": "w"}, request_id="w")):
        assert (response.state, response.error.code) == ("unknown", "outcome_unknown")
        assert response.error.already_started
    await stop(process)
    assert await process.stdout.read() == b""
    await stuck.connect(0, capabilities=[Capability(f"{space}.write", handler=lambda p: runs.append(p["n"]))])
    (await caller.invoke(stuck.id, {"n": "next"})).raise_for_status()
    assert runs[-1] == "next" and "w" not in runs


async def test_invoke_finds_a_provider_that_its_edge_has_yet_to_hear_of(scene):
    provider, caller = await scene.agent(provide=["*"]), await (await scene.agent()).connect(0)
    offer, lagging = Capability(f"{scene.space}.job", handler=lambda _: "done"), scene.cluster.edges[0].popen
    lagging.send_signal(signal.SIGSTOP)
    try:
        await provider.connect(1, capabilities=[offer])
        call = asyncio.create_task(caller.invoke(provider.id, capability=offer.name))
        await asyncio.sleep(0)  # it is on the socket now
    finally:
        lagging.send_signal(signal.SIGCONT)
    assert (await call).raise_for_status().data == "done"


async def test_three_edges_through_a_restart_of_each_process(own_scene):
    scene = await own_scene(edges=3)
    cluster, space = scene.cluster, scene.space
    emits = {"type": f"{space}.done", "fields": ["n"]}
    await scene.apply([{"name": f"{space}.write", "protocol": "agent", "emits": emits}])
    provider, asker = await scene.agent(provide=["*"]), await scene.agent()
    offers = [Capability(f"{space}.{effect}", effect=effect) for effect in ("read", "write")]
    runs, heard, gate = [], set(), asyncio.Event()
    serving, caller = await provider.connect(1, capabilities=offers), await asker.connect(0)
    serving.on_invoke(lambda payload: payload)

    @serving.on_invoke(capability=f"{space}.write")
    async def write(payload):
        runs.append(payload["n"])
        await gate.wait()
        return payload

    subscriber = await (await scene.agent(subscribe=["*"])).connect(2)
    await subscriber.subscribe(emits["type"], lambda event: heard.add(event.data["n"]))

    async def reads_work():
        return (await caller.call_tool(f"{space}.read")).status == "success"

    async def start_write():
        n = len(runs)
        call = asyncio.create_task(caller.invoke(provider.id, {"n": n}, capability=f"{space}.write"))
        await until(lambda: n in runs or call.done())
        return call

    async def restart(process, gracefully):
        calls = []
        if gracefully:  # a write that is running is seen through
            gate.clear()
            calls.append(await start_write())
            process.terminate()
            await until(lambda: not is_ready(process.url))
            gate.set()
            await until(lambda: process.popen.poll() is not None)
        else:
            process.kill()
        await asyncio.to_thread(process.launch().wait_until_ready)
        await until(reads_work, timeout=30, interval=0.1)
        assert [match.online for match in await caller.discover()] == [True, True]
        for call in (*calls, await start_write()):
            (await call).raise_for_status()
        await until(lambda: heard == set(runs), timeout=30)

    for gracefully in (True, False):
        for process in (*cluster.edges, *cluster.streams):
            await restart(process, gracefully)
    assert runs == list(range(12))
    assert "Traceback" not in cluster.logs()
