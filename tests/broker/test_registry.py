"""Applying definitions, keys, roles and revocation."""

import asyncio
import re

import pytest
from websockets.exceptions import ConnectionClosed

from reach_edge.app import ROUTES
from tests.harness.scene import Client
from tests.harness.waiting import until


async def test_a_call_needs_the_name_allowed_and_every_tag(scene):
    open_tool, tagged = await scene.tool(), await scene.tool(required_tags=["a", "b"])
    both, one = await scene.agent(tags=["a", "b"]), await scene.agent(tags=["a"])
    nothing = await scene.agent(tags=["a", "b"], allow=None)
    for agent, allowed in ((both, [open_tool, tagged]), (one, [open_tool]), (nothing, [])):
        listing = await agent.get("/v1/tools")
        assert [tool["name"] for tool in listing.json["tools"]] == [tool.name for tool in allowed]
        assert b"127.0.0.1" not in listing.body
        for tool in (open_tool, tagged):
            assert (await agent.call(tool)).status == (200 if tool in allowed else 403)


async def test_a_change_is_usable_at_once_on_any_node(scene):
    for n in range(10):
        tool, agent = await scene.tool(effect="read"), await scene.agent()
        assert (await agent.call(tool, edge=n % 2)).status == 200


async def test_concurrent_changes_on_two_edges_all_take(scene):
    agent = await scene.agent()
    body = {"role": "agent", "name": agent.id}
    issued = await asyncio.gather(*(scene.operator.post("/v1/admin/keys", body, edge=n % 2) for n in range(20)))
    assert {(await Client(scene, each.json["key"]).get("/v1/tools")).status for each in issued} == {200}


async def test_a_manifest_is_applied_whole_or_not_at_all(scene):
    good = {"name": f"{scene.space}.good", "endpoint": (await scene.server()).url}
    bad = good | {"name": f"{scene.space}.bad", "timeout": "soon", "efect": "read"}
    answer = await scene.operator.post("/v1/admin/apply", {"manifest": {"tools": [good, bad]}})
    paths = [problem["path"] for problem in answer.error["details"]["problems"]]
    assert (answer.status, paths) == (400, [["tools", 1, "timeout"], ["tools", 1, "efect"]])
    assert (await scene.apply([good], dry_run=True))["changes"][0]["action"] == "create"
    assert (await scene.operator.get(f"/v1/admin/tools/{good['name']}")).status == 404


async def test_changes_are_shown_audited_and_kept_in_kafka(scene):
    tool = await scene.tool(params_schema={"const": 1.5})
    assert (await scene.apply([tool.definition]))["unchanged"] == 1
    [change] = (await scene.apply([tool.definition | {"effect": "read"}]))["changes"]
    assert change["fields"] == {"effect": [None, "read"]}
    await until(lambda: scene.cluster.audit(kind="admin", detail=f"update tool {tool.name}: effect"))
    history = [each["value"] for each in scene.cluster.records("registry") if each["entry"] == f"tool:{tool.name}"]
    assert ['"read"' in value for value in history] == [False, True]


async def test_revocation_reaches_sockets_and_queued_calls_on_another_edge(scene):
    tool, agent = await scene.tool(), await scene.agent()
    socket = await agent.socket(1)
    tool.gate.clear()
    for n in range(3):
        await socket.call(tool, {"n": n})

    async def calls(state):
        return (await scene.operator.get(f"/v1/calls?state={state}&agent_id={agent.id}")).json["calls"]

    await until(lambda: calls("queued"))
    await scene.operator.post(f"/v1/admin/agents/{agent.id}/revoke")
    assert (await socket.receive(timeout=2))["payload"]["error"]["code"] == "unauthenticated"
    with pytest.raises(ConnectionClosed):
        await socket.receive(timeout=2)
    tool.gate.set()

    async def both_failed():
        return [call["error"]["already_started"] for call in await calls("failed")] == [False, False]

    await until(both_failed)
    assert tool.seen("n") == [0]


async def test_only_restore_undoes_a_revocation_and_old_keys_stay_dead(scene):
    tool, agent = await scene.tool(), await scene.agent()
    definition, path = {"agent_id": agent.id, "allow": ["*"]}, f"/v1/admin/agents/{agent.id}"
    await scene.operator.post(f"{path}/revoke")
    await scene.operator.request("DELETE", path)
    assert "stays revoked" in (await scene.apply(agents=[definition]))["warnings"][0]
    assert (await scene.operator.post("/v1/admin/keys", {"role": "agent", "name": agent.id})).code == "conflict"
    assert (await scene.operator.get("/v1/tools", headers={"Reach-Act-As": agent.id})).status == 401
    await scene.operator.post(f"{path}/restore")
    assert (await agent.call(tool)).status == 401
    assert (await Client(scene, await scene.key("agent", agent.id)).get("/v1/tools")).status == 200


async def test_a_queued_read_fails_if_its_tool_became_a_write(scene):
    tool, agent = await scene.tool(effect="read"), await scene.agent()
    tool.gate.clear()
    running, queued = await agent.submit(tool, {"n": 1}), await agent.submit(tool, {"n": 2})
    await until(lambda: tool.ledger)
    await scene.redefine(tool, effect="write")

    async def dispatcher_knows():
        version = (await scene.apply())["version"]
        metrics = await scene.operator.get(f"{scene.cluster.streams[0].url}/metrics")
        return f"reach_registry_version {version}.0" in metrics.body.decode()

    await until(dispatcher_knows)
    tool.gate.set()
    assert (await agent.outcome(running))["state"] == "succeeded"
    assert (await agent.outcome(queued))["error"]["code"] == "conflict"
    assert tool.seen("n") == [1]


async def test_prune_deletes_what_the_manifest_leaves_out(own_scene):
    scene = await own_scene(streams=0)
    kept, dropped, agent = await scene.tool(), await scene.tool(), await scene.agent()
    changes = (await scene.apply([kept.definition], prune=True))["changes"]
    assert [(each["action"], each["name"]) for each in changes] == [("delete", dropped.name), ("delete", agent.id)]
    await scene.apply(agents=[{"agent_id": agent.id, "allow": ["*"]}])
    assert (await agent.call(kept)).status == 401
    [only_key] = (await scene.operator.get("/v1/admin/keys")).json["keys"]
    assert (await scene.operator.request("DELETE", f"/v1/admin/keys/{only_key['key_id']}")).code == "conflict"


async def test_every_route_turns_away_the_roles_that_it_does_not_name(scene):
    agent = await scene.agent()
    clients = {"agent": agent, "operator": scene.operator, "auditor": Client(scene, await scene.key("auditor", "a"))}
    assert {route.path for route in ROUTES if not route.roles and "/reports/" not in route.path} == {
        "/healthz",
        "/readyz",
    }
    assert all(route.roles == ("operator",) for route in ROUTES if "/admin/" in route.path)
    for route in (route for route in ROUTES if route.roles):
        path = re.sub(r"\{\w+\}", "x", route.path)
        assert (await Client(scene, None).request(route.method, path)).status == 401, route.path
        for role in clients.keys() - route.roles:
            assert (await clients[role].request(route.method, path)).status == 403, (route.path, role)
    other = await scene.agent()
    assert (await agent.get("/v1/tools", headers={"Reach-Act-As": other.id})).status == 403


async def test_the_openapi_description_is_whole(scene):
    answer = await scene.operator.get("/openapi.json")
    described = {(method.upper(), path) for path, item in answer.json["paths"].items() for method in item}
    assert described == {(route.method, route.path) for route in ROUTES}
    referenced = set(re.findall(r'"#/components/schemas/([^"]+)"', answer.body.decode()))
    assert {"CallRequest", "Manifest"} <= referenced <= answer.json["components"]["schemas"].keys()
    assert (await scene.operator.get("/nowhere")).code == "not_found"
