"""Request mapping and credentials."""

import base64

import pytest
from aiohttp import web

from tests.harness.cluster import TOOL_SECRET
from tests.harness.waiting import until

MAPPING = {
    "method": "get",
    "path": "/orders/{id}/lines",
    "query": {"q": "{text}", "units": "metric"},
    "headers": {"X-Tenant": "t-{tenant}"},
}


async def nothing(visit):
    return {}


async def test_parameters_are_mapped_and_stay_values(scene):
    tool, agent = await scene.tool(nothing, effect="read", http=MAPPING), await scene.agent()
    params = {"id": "../a b/?#%", "text": "x&units=k{id}", "tenant": "café", "tags": [1, 2.5], "on": True, "no": None}
    assert (await agent.call(tool, params)).status == 200
    [visit] = tool.ledger
    assert (visit.request.method, visit.body) == ("GET", b"")
    assert visit.request.raw_path.startswith("/orders/..%2Fa%20b%2F%3F%23%25/lines?")
    expected = [("q", "x&units=k{id}"), ("units", "metric"), ("tags", "1"), ("tags", "2.5"), ("on", "true")]
    assert list(visit.request.query.items()) == expected
    assert visit.headers["X-Tenant"] == "t-café"


@pytest.mark.parametrize(
    "params", [{}, {"id": ".."}, {"id": ""}, {"id": 1, "tenant": "a\r\nX-Admin: 1"}, {"id": 1, "units": "k"}, [1]]
)
async def test_parameters_that_would_change_the_request_are_refused(scene, params):
    tool, agent = await scene.tool(http=MAPPING), await scene.agent()
    answer = await agent.call(tool, params)
    assert (answer.code, answer.error["already_started"]) == ("invalid_params", False)
    assert not tool.ledger


async def test_one_parameter_can_be_the_body(scene):
    tool = await scene.tool(http={"method": "PUT", "path": "/items/{sku}", "body": "item"})
    await (await scene.agent()).call(tool, {"sku": 7, "item": {"z": 1.0, "a": 2}})
    [visit] = tool.ledger
    assert (visit.request.method, visit.request.path, visit.body) == ("PUT", "/items/7", b'{"z":1.0,"a":2}')


async def test_a_redirect_is_not_followed(scene):
    elsewhere = await scene.server()

    async def redirect(visit):
        return web.Response(status=307, headers={"Location": elsewhere.url})

    tool = await scene.tool(redirect, auth={"mode": "bearer", "credential_id": "test_key"})
    assert (await (await scene.agent()).call(tool)).error["details"]["status"] == 307
    assert not elsewhere.ledger


@pytest.mark.parametrize(
    ("auth", "header", "value"),
    [
        ({"mode": "bearer", "credential_id": "test_key"}, "Authorization", f"Bearer {TOOL_SECRET}"),
        ({"mode": "header", "credential_id": "test-key", "header": "X-Token"}, "X-Token", TOOL_SECRET),
        (
            {"mode": "basic", "credential_id": "test_login"},
            "Authorization",
            "Basic " + base64.b64encode(f"robot:{TOOL_SECRET}".encode()).decode(),
        ),
    ],
)
async def test_a_credential_reaches_the_tool_and_nothing_else(scene, auth, header, value):
    async def echo_headers(visit):
        return web.json_response(dict(visit.headers), status=visit.params["status"])

    tool, agent = await scene.tool(echo_headers, auth=auth), await scene.agent()
    answers = [await agent.call(tool, {"status": status}) for status in (200, 400)]
    assert {visit.headers[header] for visit in tool.ledger} == {value}
    assert all(b"***" in answer.body for answer in answers)

    cluster = scene.cluster
    await until(lambda: len(cluster.audit(agent_id=agent.id, kind="call")) == 2)
    kept = [answer.body for answer in answers] + [cluster.logs().encode()]
    kept += [path.read_bytes() for path in cluster.services.valkey.folder.rglob("*.aof")]
    kept += [message.value() for topic in ("audit", "registry") for message in cluster.messages(topic)]
    assert any(tool.name.encode() in each for each in kept[3:])
    for secret in (value.split()[-1], TOOL_SECRET, agent.key, cluster.operator_key):
        assert not any(secret.encode() in each for each in kept)


async def test_a_missing_credential_names_its_setting(scene):
    tool = await scene.tool(auth={"mode": "bearer", "credential_id": "absent"})
    answer = await (await scene.agent()).call(tool)
    assert (answer.code, answer.error["already_started"]) == ("unavailable", False)
    assert "REACH_CREDENTIAL_ABSENT" in answer.error["message"]
    await scene.operator.request("DELETE", f"/v1/admin/tools/{tool.name}")
