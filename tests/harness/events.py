"""A subscription as plain HTTP sees it, and a handler that keeps what it gets."""

import asyncio
from collections import defaultdict

from tests.harness.waiting import until


async def member(scene):
    """An agent that may publish and subscribe to this scene's events."""
    return await scene.agent(publish=[f"{scene.space}.*"], subscribe=[f"{scene.space}.*"])


async def publish(agent, *names, type="made"):
    """Each name is an event's id and data, and its first letter is the key."""
    for name in names:
        event = {"type": f"{agent.scene.space}.{type}", "id": name, "key": name[0], "data": {"name": name}}
        answer = await agent.post("/v1/events", event)
        assert (answer.status, answer.json) == (202, {"id": name})


async def publish_numbers(connection, type, numbers, keys):
    for start in range(0, len(numbers), 1000):
        some = numbers[start : start + 1000]
        await asyncio.gather(*(connection.publish(type, {"n": n}, key=n % keys) for n in some))


async def subscribe(agent, name="all", pattern="*", **fields):
    inbox = Inbox(agent, name)
    answer = await agent.request("PUT", inbox.path, {"pattern": f"{agent.scene.space}.{pattern}"} | fields)
    assert answer.status == 200, answer.body
    return inbox


class Inbox:
    def __init__(self, agent, name):
        self.agent, self.path = agent, f"/v1/subscriptions/{name}"

    async def pull(self, max=100, wait=15):
        """Deliveries by their events' ids."""
        answer = await self.agent.post(f"{self.path}/pull", {"max": max, "wait": wait})
        return {each["event"]["id"]: each for each in answer.json["events"]}

    async def settle(self, acked=(), failed=()):
        body = {"ack_ids": [each["ack_id"] for each in acked], "failed_ids": [each["ack_id"] for each in failed]}
        return (await self.agent.post(f"{self.path}/ack", body)).json["settled"]

    async def take(self, count):
        """That many events, acknowledged."""
        events = []
        while len(events) < count:
            pulled = await self.pull(count - len(events))
            assert pulled, events
            await self.settle(pulled.values())
            events += [each["event"] for each in pulled.values()]
        return events

    async def ids(self, count):
        return [event["id"] for event in await self.take(count)]

    async def reaches(self, timeout=15, **counts):
        async def has_counts():
            return counts.items() <= (await self.agent.get(self.path)).json.items()

        await until(has_counts, timeout)


class Tally:
    """Numbered events by key, each as first seen, since delivery is at least once."""

    def __init__(self):
        self.by_key, self.deliveries = defaultdict(dict), 0

    async def handle(self, event):
        self.by_key[event.key][event.data["n"]] = None
        self.deliveries += 1

    @property
    def count(self):
        return sum(map(len, self.by_key.values()))

    def has_in_order(self, count, keys):
        seen = {key: list(numbers) for key, numbers in self.by_key.items()}
        return seen == {str(key): list(range(key, count, keys)) for key in range(keys)}
