"""Finding capabilities, and how far their providers are trusted."""

from collections import Counter

from agent_reach import Capability
from tests.harness.waiting import until


async def test_by_agent_name_shape_and_words(scene):
    space = scene.space
    desk, sky = [await scene.agent(provide=["*"]) for _ in range(2)]
    await scene.tool(description="Looks up postal addresses")
    tickets = Capability(f"{space}.createTicket", "Opens support tickets 创建客服工单", {"title": "string"})
    forecast = Capability(f"{space}.forecast", "查询城市天气", {"city": "string", "days": "number"})
    await desk.connect(1, capabilities=[tickets, Capability(f"hidden{space}", "Opens support tickets")])
    await sky.connect(1, capabilities=[forecast])
    caller = await (await scene.agent()).connect(0)

    async def found(**search):
        return [match.agent_id for match in await caller.discover(**search)]

    assert await found() == [desk.id, sky.id]
    assert await found(max_results=1) == await found(agent_id=desk.id) == [desk.id]
    assert await found(capability_name=forecast.name) == await found(capability_name="*.fore*") == [sky.id]
    assert await found(input_schema={"city": "string", "days": "integer", "more": "boolean"}) == [sky.id]
    assert await found(input_schema={"city": "string"}) == await found(input_schema={"title": "number"}) == []
    assert await found(query="creating a ticket") == await found(query="工单") == [desk.id]
    assert await found(query="上海的天气") == await found(query="城") == [sky.id]
    assert await found(query="open a support ticket about the forecast") == [desk.id, sky.id]
    assert await found(query="address") == [None]
    assert await found(query="payroll") == await found(query="?!") == []
    for request_id in (None, "perhaps a repeat"):
        error = (await caller.invoke("nobody", request_id=request_id)).error
        assert (error.code, error.already_started) == ("not_found", bool(request_id))


async def test_bad_searches_are_refused(scene):
    agent = await scene.agent()
    for search in ({"input": {"a": "text"}}, {"max_results": 0}, {"query": 1}, {"colour": "red"}):
        assert (await agent.post("/v1/discover", search)).code == "bad_request"


async def test_a_capability_that_was_given_up_is_offline(scene):
    provider, caller = await scene.agent(provide=["*"]), await (await scene.agent()).connect(0)
    old, new = (Capability(f"{scene.space}.v{n}", handler=lambda _, n=n: n) for n in (1, 2))
    await (await provider.connect(1, capabilities=[old])).close()
    await provider.connect(1, capabilities=[new])
    assert [(each.capability_name, each.online) for each in await caller.discover()] == [
        (new.name, True),
        (old.name, False),
    ]
    assert (await caller.invoke(provider.id)).data == 2


async def test_trust_is_measured_steers_calls_and_goes_with_the_capability(scene):
    name, runs = f"{scene.space}.job", Counter()
    bad, good = [await scene.agent(provide=[name]) for _ in range(2)]

    def work(agent):
        runs[agent] += 1
        return 1 / (agent is good)

    for agent in (bad, good):
        await agent.connect(1, capabilities=[Capability(name, handler=lambda _, agent=agent: work(agent))])
    caller = await (await scene.agent()).connect(0)

    async def scores():
        return [(match.agent_id, round(match.trust_score, 1)) for match in await caller.discover(name)]

    async def are_measured():
        return await scores() == [(good.id, 0.8), (bad.id, 0.2)]

    assert await scores() == [(bad.id, 0.5), (good.id, 0.5)]
    for agent in (bad, good) * 4:
        await caller.invoke(agent.id)
    await until(are_measured)
    runs.clear()
    for _ in range(20):
        await caller.call_tool(name)
    assert runs[good] >= 17

    redis = scene.cluster.redis
    [records] = redis.keys(f"*{scene.cluster.settings.prefix}*track_records")
    assert redis.hexists(records, f"{name}/{good.id}")
    assert (await scene.operator.request("DELETE", f"/v1/admin/tools/{name}")).status == 200
    await until(lambda: not redis.hexists(records, f"{name}/{good.id}"))
