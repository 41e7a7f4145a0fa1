"""Events through killed processes, full inboxes and an expired log."""

import asyncio
import os
import time
from datetime import UTC, datetime

import psutil
import pytest
from confluent_kafka import OFFSET_END, TopicPartition
from confluent_kafka.admin import AdminClient

from reach_core.store.kafka import client_config, topic_name
from tests.harness.events import Tally, member, publish, publish_numbers, subscribe
from tests.harness.waiting import until

pytestmark = pytest.mark.faults
EVENTS = int(os.environ.get("EVENTS", 12_000))
INBOX, KEYS = 5000, 100


async def test_nothing_is_lost_when_each_process_is_killed_or_drained(own_scene):
    scene = await own_scene(edges=2)
    agent, tally, hook, type = await member(scene), Tally(), await scene.server(), f"{scene.space}.n"
    publisher, subscriber = await agent.connect(0), await agent.connect(1)
    inbox = await subscribe(agent, max_attempts=1)
    pushed = await subscribe(agent, "hook", webhook_url=hook.url, filter={"n": list(range(0, 8000, KEYS))})

    async def handle(event):
        await asyncio.sleep(0.002)
        await tally.handle(event)

    await subscriber.subscribe(name="all", handler=handle)
    edges, [streams] = scene.cluster.edges, scene.cluster.streams
    stops = [(edges[0], "kill"), (edges[1], "kill"), (streams, "kill"), (edges[1], "terminate")]
    for start, (process, stop) in zip(range(0, 8000, 2000), stops, strict=True):
        publishing = asyncio.ensure_future(publish_numbers(publisher, type, range(start, start + 2000), KEYS))
        await until(lambda start=start: tally.count > start, timeout=60, interval=0.001)
        getattr(process, stop)()
        await asyncio.to_thread(process.popen.wait)
        await asyncio.to_thread(process.launch().wait_until_ready)
        await publishing
        await until(lambda start=start: tally.count == start + 2000, timeout=60)
    assert tally.has_in_order(8000, KEYS)
    for each in (inbox, pushed):
        await each.reaches(lag=0, dead=0)
    assert list(dict.fromkeys(data["n"] for data in hook.seen("data"))) == list(range(0, 8000, KEYS))
    assert "Traceback" not in scene.cluster.logs()


async def test_a_replay_does_not_skip_events_that_wait_for_the_fan_out(own_scene):
    scene = await own_scene(streams=0)
    agent = await member(scene)
    inbox = await subscribe(agent)
    await publish(agent, "a1")
    replay = {"since": datetime.now(UTC).isoformat()}
    await publish(agent, "a2")
    await agent.post(f"{inbox.path}/replay", replay)
    scene.cluster.launch("streams")
    assert await inbox.ids(2) == ["a1", "a2"]


async def test_events_that_expire_behind_a_full_inbox_are_reported_as_a_gap(own_scene):
    scene = await own_scene(partitions=1)
    agent, settings = await member(scene), scene.cluster.settings
    inbox = await subscribe(agent)
    await publish_numbers(await agent.connect(), f"{scene.space}.n", range(INBOX + 300), keys=1)
    await inbox.reaches(lag=INBOX + 300)
    kafka = AdminClient(client_config(settings))
    for deleted in kafka.delete_records([TopicPartition(topic_name(settings, "events"), 0, OFFSET_END)]).values():
        deleted.result(30)
    await publish(agent, "a1")
    *kept, gap, later = await inbox.take(INBOX + 2)
    assert [event["data"]["n"] for event in kept] == list(range(INBOX))
    assert (gap["type"], gap["data"]["missed_at_most"], later["id"]) == ("reach.gap", 300, "a1")
    await inbox.reaches(lag=0)


@pytest.mark.timeout(600)
@pytest.mark.parametrize("troubled", [True, False] if "EVENTS" in os.environ else [True])
async def test_a_dead_and_a_slow_subscriber_hold_up_nobody(own_scene, troubled):
    """`EVENTS=100000 pytest -s` prints the figures, beside those of a run in which all ten are well."""
    scene = await own_scene(edges=2)
    agent, cluster, tallies = await member(scene), scene.cluster, [Tally() for _ in range(10)]
    inboxes = [await subscribe(agent, f"s{n}") for n in range(10)]
    publisher, subscriber = await agent.connect(0), await agent.connect(1)
    redis = psutil.Process(cluster.redis.info()["process_id"])
    brokers = [psutil.Process(each.popen.pid) for each in cluster.processes]
    slow, most_rss, most_redis, redis_before = True, 0, 0, cluster.redis.info()["used_memory"]
    rss_before = max(each.memory for each in cluster.processes)

    async def dawdle(event):
        await asyncio.sleep(0.1 if slow else 0)
        await tallies[1].handle(event)

    def clocks():
        return time.monotonic(), *(sum(sum(p.cpu_times()[:2]) for p in group) for group in (brokers, [redis]))

    async def finish(what, wanted, started):
        def done():
            nonlocal most_rss, most_redis
            most_rss = max(most_rss, *(each.memory for each in cluster.processes))
            most_redis = max(most_redis, cluster.redis.info("memory")["used_memory"] - redis_before)
            return all(each.count == EVENTS for each in wanted)

        await until(done, timeout=250, interval=0.1)
        wall, broker_cpu, redis_cpu = (now - then for now, then in zip(clocks(), started, strict=True))
        print(f"\n{what}: {wall:.1f} s; CPU: broker {broker_cpu:.1f} s, Redis {redis_cpu:.1f} s;", end=" ")
        print(f"largest process {rss_before >> 20} to {most_rss >> 20} MiB; Redis +{most_redis >> 20} MiB")

    well = range(2 if troubled else 0, 10)
    for n in well:
        await subscriber.subscribe(name=f"s{n}", handler=tallies[n].handle)
    if troubled:
        await subscriber.subscribe(name="s1", handler=dawdle)
    finishing = finish(f"{len(well)} well", [tallies[n] for n in well], clocks())
    await asyncio.gather(publish_numbers(publisher, f"{scene.space}.n", range(EVENTS), KEYS), finishing)
    if troubled:
        assert tallies[1].count < EVENTS
        await inboxes[0].reaches(lag=EVENTS)
        [queue] = cluster.redis.keys(f"*queue:{agent.id}/s0/*")
        assert cluster.redis.llen(queue) == INBOX
        slow = False
        await subscriber.subscribe(name="s0", handler=tallies[0].handle)
        await finish("the dead and the slow one catch up", tallies, clocks())
    for inbox, tally in zip(inboxes, tallies, strict=True):
        await inbox.reaches(lag=0, dead=0)
        assert tally.has_in_order(EVENTS, KEYS)
        assert tally.deliveries == EVENTS
    assert most_rss - rss_before < 200 << 20
    assert most_redis < 100 << 20
