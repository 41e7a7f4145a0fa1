"""Order, and what may run side by side."""

import asyncio
from itertools import pairwise

import pytest

from tests.harness.waiting import until

ORDERED = {"write": {}, "kafka read": {"effect": "read", "concurrency": 1}}
ORDERED["direct read"] = ORDERED["kafka read"] | {"path": "direct"}
every_ordered_path = pytest.mark.parametrize("kind", ORDERED.values(), ids=ORDERED)


def assert_one_after_another(visits):
    assert [int(visit.headers["Reach-Seq"]) for visit in visits] == list(range(1, len(visits) + 1))
    assert all(earlier.ended <= later.started for earlier, later in pairwise(visits))


@pytest.mark.parametrize("kind", [ORDERED["write"], ORDERED["kafka read"]], ids=["write", "kafka read"])
@pytest.mark.parametrize("calls", [50, pytest.param(1000, marks=pytest.mark.faults)])
async def test_pipelined_calls_keep_their_order_in_twenty_lanes(scene, kind, calls):
    tool = await scene.tool(**kind)
    agents = [await scene.agent() for _ in range(20)]
    connections = [await agent.connect(index % 2) for index, agent in enumerate(agents)]
    pipelined = (each.call_tool(tool.name, {"n": n}, timeout=150) for n in range(calls) for each in connections)
    assert [response.error for response in await asyncio.gather(*pipelined) if response.error][:1] == []
    for agent in agents:
        lane = [visit for visit in tool.ledger if visit.headers["Reach-Agent-Id"] == agent.id]
        assert [visit.params["n"] for visit in lane] == list(range(calls))
        assert_one_after_another(lane)


@every_ordered_path
async def test_a_lane_is_shared_by_every_edge(scene, kind):
    async def briefly(visit):
        await asyncio.sleep(0.002)
        return {}

    tool, agent = await scene.tool(briefly, **kind), await scene.agent()
    edges = [await agent.connect(edge) for edge in (0, 1)]
    await asyncio.gather(*(edges[n % 2].call_tool(tool.name, {"n": n}) for n in range(40)))
    assert_one_after_another(tool.ledger)
    for edge in (0, 1):
        assert [n for n in tool.seen("n") if n % 2 == edge] == list(range(edge, 40, 2))


async def test_a_call_that_was_never_sent_leaves_no_gap_in_the_sequence(scene):
    tool, agent = await scene.tool(retries=0), await scene.agent()
    await agent.call(tool)
    await tool.stop()
    assert (await agent.call(tool)).code == "unavailable"
    await tool.start()
    await agent.call(tool)
    assert [visit.headers["Reach-Seq"] for visit in tool.ledger] == ["1", "2"]


@pytest.mark.parametrize(
    ("definition", "width"),
    [({"effect": "read"}, 64), ({"effect": "read", "path": "direct"}, 64), ({"concurrency": 5}, 5)],
)
async def test_a_lane_runs_as_many_at_once_as_its_width(scene, definition, width):
    tool, agent = await scene.tool(**definition), await scene.agent()
    connection = await agent.connect()
    tool.gate.clear()
    calls = asyncio.gather(*(connection.call_tool(tool.name, {"n": n}) for n in range(80)))
    await until(lambda: tool.in_flight == width)
    assert sorted(tool.seen("n")) == list(range(width))
    tool.gate.set()
    assert {response.status for response in await calls} == {"success"}
    assert tool.most_in_flight == width


@every_ordered_path
async def test_order_by_makes_a_lane_per_value(scene, kind):
    tool, agent = await scene.tool(order_by="sku", **kind), await scene.agent()
    connection = await agent.connect()
    tool.gate.clear()
    calls = asyncio.gather(*(connection.call_tool(tool.name, {"sku": n % 3, "n": n}) for n in range(12)))
    await until(lambda: tool.in_flight == 3)
    tool.gate.set()
    await calls
    for sku in range(3):
        lane = [visit for visit in tool.ledger if visit.params["sku"] == sku]
        assert [visit.params["n"] for visit in lane] == list(range(sku, 12, 3))
        assert_one_after_another(lane)


@every_ordered_path
async def test_order_scope_tool_shares_a_lane_among_agents(scene, kind):
    tool = await scene.tool(order_scope="tool", **kind)
    agents = [await scene.agent() for _ in range(4)]
    await asyncio.gather(*(agent.call(tool, edge=n % 2) for agent in agents for n in range(5)))
    assert len(tool.ledger) == 20
    assert_one_after_another(tool.ledger)


async def test_waiting_and_submitted_reads_keep_one_order_where_concurrency_is_set(scene):
    tool, agent = await scene.tool(effect="read", concurrency=1), await scene.agent()
    socket = await agent.socket()
    for n in range(40):
        await socket.call(tool, {"n": n, "pad": "x" * 600_000 * (n == 7)}, mode="submit" if n % 3 else "wait")
    await until(lambda: len(tool.ledger) == 40)
    assert tool.seen("n") == list(range(40))


async def test_a_stuck_lane_does_not_hold_up_its_neighbours_on_the_partition(scene):
    stuck, agent = await scene.tool(effect="read", concurrency=1), await scene.agent()
    connection = await agent.connect()
    stuck.gate.clear()
    waiting = asyncio.gather(*(connection.call_tool(stuck.name) for _ in range(500)))
    await until(lambda: stuck.ledger)
    partition_of = {}
    while len(partition_of) < 2 or list(partition_of.values()).count(partition_of[stuck.name]) < 2:
        neighbour = await scene.tool(effect="read")
        assert (await connection.call_tool(neighbour.name, timeout=5)).status == "success"
        mine = (each for each in scene.cluster.messages("calls") if agent.id.encode() in each.key())
        partition_of = {each.key().decode().partition(":")[2]: each.partition() for each in mine}
    assert len(stuck.ledger) == 1
    stuck.gate.set()
    assert {response.status for response in await waiting} == {"success"}
