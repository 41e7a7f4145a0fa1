"""Agents that serve capabilities."""

import asyncio
import itertools
import json
import threading
import time
from dataclasses import dataclass, replace

import pytest

from agent_reach import AgentConnection, AgentReachClient, Capability, ReachError, capability, current_invocation
from agent_reach import provider as provider_module
from agent_reach.transport import Push
from agent_reach.wire import Reply, to_raw
from tests.harness.waiting import until


@pytest.fixture
def name(scene):
    return f"{scene.space}.job"


@pytest.fixture
async def provider(scene):
    return await scene.agent(provide=[f"{scene.space}.*"], replicas=10)


@pytest.fixture
async def caller(scene):
    return await (await scene.agent()).connect(0)


def echo(payload):
    return payload


async def echo_async(payload):
    return payload


async def register(socket, *capabilities):
    await socket.send("register", {"capabilities": capabilities})
    return (await socket.receive())["payload"]


async def refusal(agent, *capabilities):
    with pytest.raises(ReachError) as refused:
        await agent.connect(1, capabilities=capabilities)
    return refused.value.code


@pytest.mark.parametrize("blocking", [False, True])
async def test_a_provider_may_set_itself_up_in_any_order(scene, caller, blocking):
    orders = ("handle connect", "connect handle", "connect register decorate", "decorate connect register")
    for number, order in enumerate(orders):
        agent, name = await scene.agent(provide=["*"]), f"{scene.space}.job{number}"
        offer = Capability(name, "", {"n": "integer"}, {"n": "integer"}, effect=("read", "write")[number % 2])
        kind = AgentReachClient if blocking else AgentConnection
        client = kind(agent.id, scene.cluster.edges[1].url, api_key=agent.key, capabilities=[offer])
        run = asyncio.to_thread if blocking else lambda method: method()
        scene.exits.push_async_callback(run, client.close)
        for step in order.split():
            if step == "handle":
                assert client.on_invoke(echo) is echo
            elif step == "decorate":
                assert client.on_invoke(capability=name)(echo_async) is echo_async
            else:
                await run(getattr(client, step))
        response = await caller.invoke(agent.id, {"n": number}, capability=name if number < 2 else None)
        assert (response.error, response.data) == (None, {"n": number})


async def test_a_call_waits_briefly_for_a_handler(scene, name, provider, caller):
    serving = await provider.connect(1, capabilities=[Capability(name), Capability(f"{name}2", timeout=0.4)])
    assert [(match.agent_id, match.online) for match in await caller.discover(name)] == [(provider.id, True)]
    early = await caller.submit(name, {"n": 1})
    assert "no handler" in (await caller.invoke(provider.id, capability=f"{name}2")).error.message
    serving.on_invoke(echo, name)
    assert (await early).data == {"n": 1}
    assert (await caller.invoke(provider.id)).error.code == "bad_request"


async def test_a_typed_function_is_a_capability_for_the_blocking_client_too(scene, name, provider):
    @dataclass
    class Sum:
        total: int
        asker: str

    @capability(name, effect="read")
    async def add(x: int, y: int = 2) -> Sum:
        """Adds"""
        return Sum(x + y, current_invocation().caller)

    await provider.connect(1, capabilities=[add])
    agent = await scene.agent()

    def use():
        with AgentReachClient(agent.id, scene.cluster.edges[0].url, agent.key) as client:
            [match] = client.discover(capability_name=name)
            assert (match.description, match.input_schema["required"]) == ("Adds", ["x"])
            assert client.invoke(provider.id, {"x": 1}, timeout=5).data == {"total": 3, "asker": agent.id}
            assert client.submit(name, {"x": 1, "y": 5}, provider=provider.id).result().data["total"] == 6

    await asyncio.to_thread(use)


async def test_invocations_keep_their_order_while_the_capability_is_looked_up(name, provider, caller):
    runs = []
    await provider.connect(1, capabilities=[Capability(name, handler=lambda payload: runs.append(payload["n"]))])
    await asyncio.gather(*(caller.invoke(provider.id, {"n": n}, 5, (None, name)[n % 2]) for n in range(30)))
    assert runs == list(range(30))


async def test_input_and_output_are_checked(name, provider, caller):
    await provider.connect(1, capabilities=[Capability(name, "", {"city": "string"}, {"t": "number"}, handler=echo)])
    missing = (await caller.invoke(provider.id, {})).error
    assert (missing.code, missing.already_started) == ("invalid_params", False)
    other_fields = {"city": "上海", "big": 10**30}
    assert (await caller.invoke(provider.id, other_fields)).data == other_fields
    wrong = (await caller.invoke(provider.id, {"city": "x", "t": "warm"})).error
    assert (wrong.code, wrong.already_started) == ("tool_failed", True)


async def test_a_failure_tells_the_caller_only_what_was_meant_for_it(scene, name, provider, caller):
    async def fail(payload):
        raise {
            "bug": KeyError("private"),
            "own call": ReachError("tool_failed", "private", call_id="call_1"),
            "meant": ReachError("conflict", "sold out", details={"left": 0}),
            "huge": ReachError("conflict", "x", details={"dump": "x" * 2_000_000}),
        }[payload["how"]]

    await provider.connect(1, capabilities=[Capability(name, handler=fail)])
    errors = {how: (await caller.invoke(None, {"how": how}, 5, name)).error for how in ("bug", "own call", "meant")}
    assert {error.code for error in errors.values()} == {"tool_failed"}
    assert "private" not in str(errors)
    assert errors["meant"].details["error"]["details"] == {"left": 0}
    assert len(str((await caller.invoke(provider.id, {"how": "huge"})).error)) < 2000


async def test_large_values_pass_both_ways(name, provider, caller):
    await provider.connect(1, capabilities=[Capability(name, effect="read", handler=lambda p: p["text"] * p["times"])])
    assert (await caller.invoke(provider.id, {"text": "é" * 600_000, "times": 2})).data == "é" * 1_200_000
    assert "limit" in (await caller.invoke(provider.id, {"text": "x", "times": 5_000_000})).error.message


@pytest.mark.parametrize("effect", ["read", "write"])
async def test_progress_and_cancelling(name, provider, caller, effect):
    stopped = threading.Event()

    def work(_):
        invocation = current_invocation()
        for step in range(501):
            invocation.report_progress(step / 1000)
        if invocation.cancelled.wait(15):
            stopped.set()

    await provider.connect(1, capabilities=[Capability(name, effect=effect, handler=work)])
    handle = await caller.submit(name)
    await until(lambda: handle.progress == 0.5)
    await handle.cancel()
    await until(stopped.is_set, timeout=5)
    assert (await handle).error.already_started


async def test_closing_finishes_what_runs_and_takes_nothing_new(name, provider, caller):
    gate, runs = asyncio.Event(), []

    async def work(payload):
        runs.append(payload)
        return await gate.wait()

    serving = await provider.connect(1, capabilities=[Capability(name, handler=work)])
    running = await caller.submit(name)
    await until(lambda: runs)
    closing = asyncio.create_task(serving.close())

    async def is_offline():
        return not (await caller.discover(name))[0].online

    await until(is_offline)
    gate.set()
    await closing
    assert (await running).data is True
    late = (await caller.invoke(provider.id)).error
    assert (late.code, late.already_started, len(runs)) == ("unavailable", False, 1)


async def test_a_price_must_be_accepted(scene, name, provider, caller):
    dear = await scene.agent(provide=[name])
    await provider.connect(1, capabilities=[Capability(name, cost_per_call=0.1, handler=lambda _: "cheap")])
    await dear.connect(1, capabilities=[Capability(name, cost_per_call=2, handler=lambda _: "dear")])
    for max_cost in (None, 0.09):
        error = (await caller.invoke(provider.id, max_cost=max_cost)).error
        assert (error.code, error.details["cost_per_call"]) == ("price_not_accepted", "0.1")
    assert {(await caller.call_tool(name, max_cost=0.1)).data for _ in range(4)} == {"cheap"}
    assert {(await caller.call_tool(name, max_cost=2)).data for _ in range(8)} == {"cheap", "dear"}


async def test_a_provider_chooses_its_callers(scene, name, provider):
    friend, untagged, stranger = await scene.agent(tags=["a"]), await scene.agent(), await scene.agent(tags=["a"])
    offer = Capability(name, allowed_callers=[friend.id, untagged.id], scope=["a"], handler=echo)
    await provider.connect(1, capabilities=[offer])
    for agent, status in ((friend, 200), (untagged, 403), (stranger, 403)):
        assert len((await agent.post("/v1/discover", {})).json["matches"]) == (status == 200)
        assert len((await agent.get("/v1/tools")).json["tools"]) == (status == 200)
        assert (await agent.call(name)).status == status
    narrowed = await friend.connect()
    await narrowed.register(tags=[])
    assert await narrowed.discover() == []


async def test_an_agent_provides_only_within_its_patterns(scene, name, caller):
    agent = await scene.agent(provide=[name])
    assert await refusal(agent, Capability(name), Capability(f"{name}2")) == "forbidden"
    assert await refusal(await scene.agent(), Capability(name)) == "forbidden"
    assert await caller.discover() == []
    await agent.connect(1, capabilities=[Capability(name, handler=echo)])
    assert (await caller.call_tool(name)).status == "success"
    await scene.apply(agents=[{"agent_id": agent.id}])
    assert (await caller.call_tool(name)).error.code == "forbidden"


async def test_an_operators_tool_keeps_or_takes_its_name(scene, name, provider, caller):
    tool = await scene.tool()
    assert await refusal(provider, Capability(tool.name)) == "forbidden"
    await provider.connect(1, capabilities=[Capability(name, handler=lambda _: "provider")])
    await scene.apply([{"name": name, "endpoint": tool.url}])
    assert (await caller.call_tool(name, {"n": 1})).data == {"n": 1}
    assert (await caller.invoke(provider.id, capability=name)).error.code == "not_found"


async def test_an_operator_governs_a_capability(scene, name, provider, caller):
    await scene.apply([{"name": name, "protocol": "agent", "rate_limit": {"qps": 0.01, "burst": 1}}])
    await provider.connect(1, capabilities=[Capability(name, "", {"n": "integer"}, handler=echo)])
    errors = [(await caller.invoke(provider.id, params)).error for params in ({}, {"n": 1}, {"n": 2})]
    assert [error and error.code for error in errors] == ["invalid_params", None, "rate_limited"]


async def test_providers_of_one_name_must_agree(scene, name, provider, caller):
    first, second = Capability(name, "", {"a": "string"}), await scene.agent(provide=[name])
    await provider.connect(1, capabilities=[first])
    other = replace(first, input_schema={"b": "string"}, handler=echo)
    assert await refusal(second, other) == await refusal(second, replace(first, effect="read")) == "conflict"
    await scene.apply(agents=[{"agent_id": provider.id}])
    await second.connect(0, capabilities=[other])
    assert (await caller.call_tool(name, {"b": "x"})).data == {"b": "x"}


async def test_only_the_socket_that_was_asked_can_answer(scene, name, provider, caller):
    asked, other = await provider.socket(1), await (await scene.agent(provide=[name])).socket(1)
    declaration = {"@type": "Capability", "name": name, "costPerCall": 0.5, "estimatedLatency": "200ms"}
    for socket in (asked, other):
        assert (await register(socket, declaration | {"allowed_callers": ["*"]}))["data"]["capabilities"] == [name]
    handle = await caller.submit(name, {"n": 1}, provider=provider.id, max_cost=1)
    invocation = await asked.receive()
    assert (invocation["type"], json.loads(invocation["payload"]["data"]["params"])) == ("tool.invoke", {"n": 1})
    await other.send("tool.response", {"data": "not mine"}, in_reply_to=invocation["message_id"])
    await other.send("heartbeat", {})
    assert (await other.receive())["type"] == "heartbeat"
    envelope = {"message_id": "x", "type": "tool.response", "in_reply_to": invocation["message_id"]}
    await asked.socket.send(json.dumps(envelope | {"payload": {"data": "?"}}).encode().replace(b"?", b"\xff"))
    assert (await asked.receive())["payload"]["error"]["code"] == "bad_request"
    for answer in ("mine", "again"):
        await asked.send("tool.response", {"data": answer}, in_reply_to=invocation["message_id"])
    assert (await handle).data == "mine"


async def test_the_sdk_checks_grants_and_runs_a_write_once(name, provider, caller, monkeypatch):
    socket = await provider.socket(1)
    key = (await register(socket, {"name": name}))["data"]["grant_key"]
    await caller.submit(name, {"n": 1})
    order, runs, ids = (await socket.receive())["payload"]["data"], [], itertools.count()

    def sdk(agent_id=provider.id, pinned=None, **options):
        offer = Capability(name, handler=lambda payload: runs.append(payload) or "done", **options)
        return provider_module.Provider(agent_id, [offer], pinned)

    async def deliver(to, **changes):
        answers = asyncio.Queue()

        async def answer(_, reply):
            answers.put_nowait(reply.error.code if reply.error else json.loads(bytes(reply.data)))
            return True

        to.on_push(Push("tool.invoke", str(next(ids)), None, None, Reply(data=to_raw(order | changes)), answer, key))
        return await answers.get()

    assert await deliver(sdk(), params='{"n":2}') == "forbidden"
    assert await deliver(sdk(), grant=order["grant"].replace(caller.agent_id, "boss")) == "forbidden"
    for wary in (sdk("another"), sdk(pinned="11" * 32), sdk(allowed_callers=["boss"])):
        assert await deliver(wary) == "forbidden"
    with monkeypatch.context() as later:
        later.setattr(time, "time", lambda: 1e11)
        assert await deliver(sdk()) == "forbidden"
    assert runs == []
    once = sdk()
    assert [await deliver(once), await deliver(once), len(runs)] == ["done", "done", 1]
    monkeypatch.setattr(provider_module, "ANSWER_BYTES_REMEMBERED", 1)
    forgetful = sdk()
    assert [await deliver(forgetful), await deliver(forgetful), len(runs)] == ["done", "conflict", 2]


async def test_bad_declarations_are_refused(name, provider):
    socket, deep = await provider.socket(1), {}
    for _ in range(250):
        deep = {"not": deep}
    schemas = ({"a": "text"}, [], "x", {"required": 1}, {"$ref": "#/none"}, {"pattern": "(", "minLength": 1}, deep)
    fields = [{"name": "a/b"}, {"costPerCall": -1}, {"costPerCall": "NaN"}, {"costPerCall": True}, {"timeout": 0}]
    fields += [{"auth": 1}, {"timeout": "soon"}, {"input": {"const": ["x" * 1_100_000]}}]
    for wrong in fields + [{side: schema} for schema in schemas for side in ("input", "output")]:
        assert (await register(socket, {"name": name} | wrong))["error"]["code"] in ("bad_request", "too_large")
    assert (await register(socket, {"name": name}, {"name": name}))["error"]["code"] == "bad_request"
    assert (await provider.post("/v1/discover", {})).json == {"matches": []}


async def test_odd_schemas_harm_nobody(name, provider, caller):
    circle = {"$defs": {"a": {"$ref": "#/$defs/b"}, "b": {"allOf": [{"$ref": "#/$defs/a"}]}}, "$ref": "#/$defs/a"}
    schemas = (True, False, {}, {"$ref": "#"}, circle, {"properties": {"a": True}, "maximum": 10**40})
    offers = [Capability(f"{name}{n}", "", schema, schema, handler=echo) for n, schema in enumerate(schemas)]
    await provider.connect(1, capabilities=offers)
    assert len(await caller.discover(input_schema={"a": "string"})) == len(offers)
    states = [(await caller.call_tool(offer.name, {"a": 1})).state for offer in offers]
    assert states == ["succeeded", None, *["succeeded"] * 4]


async def test_one_agent_cannot_fill_the_registry(name, provider):
    socket = await provider.socket(1)
    assert "data" in await register(socket, {"name": name})
    many = [{"name": f"{name}{n}"} for n in range(1000)]
    assert (await register(socket, *many))["error"]["code"] == "too_large"
