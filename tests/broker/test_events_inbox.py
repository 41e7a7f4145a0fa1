"""A subscription's inbox in real Redis, under random operations, against a list for each key."""

import random
from collections import defaultdict, deque

import pytest

from reach_cli.startup import load_settings
from reach_core.broker.node import Node
from reach_core.model.events import Event, read_entry
from reach_core.store.event_inboxes import EventInboxes, InboxState, Verdict
from reach_core.store.messages import as_text

ATTEMPTS = 3
FAILED = Verdict("failed", wait=0)


@pytest.fixture
async def inbox(services, tmp_path):
    node = Node(load_settings(services.env(), prefix=tmp_path.name, data_dir=tmp_path), ["edge"])
    await node.start()
    subscription = {"name": "s", "agent_id": "a", "pattern": "*", "max_attempts": ATTEMPTS, "since": 1}
    assert await node.registry.change(node.registry.current, {"subscription:a/s": as_text(subscription)}, [])
    yield EventInboxes(node.script), node.registry.current.subscriptions["a/s"].inbox
    await node.stop()


async def add(store, id, offset, keys_and_bodies):
    entries = [Event("t", key, body).entry for key, body in keys_and_bodies]
    places = list(range(1, len(entries) + 1))
    await store.fan_out(0, [offset + place for place in places], entries, {id: places}, False)


@pytest.mark.parametrize("seed", range(4))
async def test_keys_stay_in_order_and_counts_stay_true(inbox, seed):
    (store, id), chance = inbox, random.Random(seed)
    log, dead, failures = [], [], defaultdict(int)
    owed, out = defaultdict(deque), {}  # by key: the bodies not yet settled; and a reader with its ack ids

    async def lease(reader, count, one_per_key):
        leased, new = await store.lease(id, reader, count, False, one_per_key), {}
        for place, (failed, body) in enumerate(map(read_entry, leased.entries), 1):
            key = body[0]
            ack_ids = new.setdefault(key, deque())
            assert key not in out and not (one_per_key and ack_ids)
            assert (body, failed) == (owed[key][len(ack_ids)], failures[body])
            ack_ids.append(f"{leased.lease}.{place}")
        out.update({key: (reader, ack_ids) for key, ack_ids in new.items()})
        room = count - sum(len(ack_ids) for holder, ack_ids in out.values() if holder == reader)
        assert room >= 0 or not new
        assert room <= 0 or all(key in out for key in owed if owed[key])

    async def settle(key, fails):
        ack_ids = out[key][1]
        if fails:
            assert await store.settle(id, [], [ack_ids[0]], FAILED) == len(out.pop(key)[1])
            failures[owed[key][0]] += 1
            if failures[owed[key][0]] == ATTEMPTS:
                dead.append(owed[key].popleft())
        else:
            assert await store.settle(id, [ack_ids.popleft()] * 2, [], FAILED) == 1
            owed[key].popleft()
            if not ack_ids:
                del out[key]

    for _ in range(300):
        roll, reader = chance.random(), chance.choice("xyz")
        if roll < 0.15:
            repeated_from = chance.randint(max(0, len(log) - 3), len(log))
            for key in chance.choices("abcde", k=chance.randint(1, 4)):
                log.append((key, f"{key}{len(log)}"))
                owed[key].append(log[-1][1])
            await add(store, id, repeated_from, log[repeated_from:])
        elif roll < 0.5:
            await lease(reader, chance.randint(1, 8), chance.random() < 0.3)
        elif roll < 0.55:
            store.leave(id, reader)
            out = {key: held for key, held in out.items() if held[0] != reader}
        elif out:
            await settle(chance.choice(sorted(out)), chance.random() < 0.55)
        in_flight = sum(len(ack_ids) for _, ack_ids in out.values())
        assert await store.states([id]) == [InboxState(sum(map(len, owed.values())), in_flight, len(dead))]
    assert dead == [read_entry(each.entry)[1] for each in await store.dead(id, 1000)] != []


@pytest.mark.parametrize(("count", "size", "kept"), [(1010, 10, 1000), (12, 1_000_000, 8)])
async def test_dead_events_are_bounded_in_number_and_bytes(inbox, count, size, kept):
    store, id = inbox
    for start in (0, count // 2):
        await add(store, id, start, [(str(n), str(n).ljust(size)) for n in range(start, start + count // 2)])
        leased = await store.lease(id, "x", 1000, False, False)
        ack_ids = [f"{leased.lease}.{place + 1}" for place in range(len(leased.entries))]
        await store.settle(id, [], ack_ids, Verdict("failed", final=True))
    assert await store.states([id]) == [InboxState(0, 0, kept)]
