"""The call records in real Redis, under random operations from two nodes."""

import asyncio
import random
from collections import defaultdict

import pytest

from reach_cli.startup import load_settings
from reach_core.broker.node import Node
from reach_core.model.audit import audit_call
from reach_core.model.call import TRANSITIONS, Call, Outcome, cut_short
from reach_core.model.definitions import Tool
from reach_core.store.calls import CallStore, Terms
from reach_core.store.messages import as_text
from reach_core.store.outbox import Outbox

WIDTH, MAX_IN_FLIGHT = 2, 3


@pytest.mark.parametrize("seed", range(5))
async def test_gates_hold_calls_start_in_order_and_each_ends_once(services, tmp_path, seed):
    chance = random.Random(seed)
    settings = load_settings(services.env(), prefix=f"machine{seed}", data_dir=tmp_path)
    nodes = [Node(settings, ["edge"]) for _ in range(2)]
    stores = [CallStore(node.script) for node in nodes]
    calls, running, ended, starts, admissions = {}, {}, {}, defaultdict(list), defaultdict(list)

    def on_grant(grant):
        starts[calls[grant.id].lane].append(grant.id)
        running[grant.id] = grant.token

    for node, store in zip(nodes, stores, strict=True):
        node.on_mail |= {"run": on_grant, "turn": lambda turn, store=store: store.claim(turn.id)}
        await node.start()
    tool = Tool(name="t", endpoint="http://tool", concurrency=WIDTH, max_in_flight=MAX_IN_FLIGHT)
    registry = nodes[0].registry
    assert await registry.change(registry.current, {"tool:t": as_text(tool.document())}, [])

    async def end(call_id, token, outcome):
        call = calls[call_id]
        if await chance.choice(stores).finish(call, token, outcome, audit_call(call, outcome, 0), None, False):
            assert call_id not in ended
            ended[call_id] = outcome.state
            running.pop(call_id, None)

    async def settle():
        for _ in range(3):
            await asyncio.sleep(0.001)
            await asyncio.gather(*(store.get("none") for store in stores))

    try:
        for step in range(150):
            action = chance.choice(["admit", "admit", "finish", "cancel", "stale"])
            if action == "admit":
                number, deadline = chance.randrange(60), nodes[0].now() + 60_000
                lane = f"lane{number % 3}"
                call = Call(
                    f"c{step}",
                    "a",
                    "t",
                    f"r{number}",
                    "",
                    "",
                    "write",
                    "wait",
                    "bypass",
                    True,
                    lane,
                    0,
                    deadline,
                    0,
                    "",
                )
                calls[call.call_id] = call
                answer = await chance.choice(stores).admit(call, Terms("here", "same", deadline, 60_000))
                if answer.id == call.call_id:
                    admissions[lane].append(call.call_id)
                assert calls[answer.id].request_id == call.request_id
            elif action == "finish" and running:
                await end(*chance.choice(sorted(running.items())), Outcome("succeeded"))
            elif calls:
                call_id = chance.choice(sorted(calls))
                await end(
                    call_id, "" if action == "cancel" else "stale", cut_short(calls[call_id], "cancelled", "", False)
                )
            await settle()
            assert len(running) <= MAX_IN_FLIGHT
            assert all(sum(calls[id].lane == lane for id in running) <= WIDTH for lane in admissions)

        admitted = [call_id for lane in admissions.values() for call_id in lane]
        async with asyncio.timeout(20):
            while len(ended) < len(admitted):
                for call_id, token in list(running.items()):
                    await end(call_id, token, Outcome("succeeded"))
                await settle()
        assert len({calls[call_id].request_id for call_id in admitted}) == len(admitted) > 20
        for lane, in_order in admissions.items():
            assert starts[lane] == [call_id for call_id in in_order if ended[call_id] == "succeeded"]
        for call_id in admitted:
            assert (await stores[0].get(call_id)).state == ended[call_id]
            assert TRANSITIONS[ended[call_id]] == ()
        outbox = Outbox(settings, nodes[0].script)
        records, _ = await outbox.oldest(10_000)
        await outbox.close()
        assert sum(topic == "audit" for topic, _ in records) == len(admitted)
    finally:
        for node in nodes:
            await node.stop()
