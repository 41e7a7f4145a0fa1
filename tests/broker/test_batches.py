"""Batches through the API and the SDK."""

import asyncio
import json

import pytest
from aiohttp import web

from agent_reach import AgentReachClient
from tests.harness.waiting import until


def numbered(count):
    return [{"n": n} for n in range(count)]


async def start(agent, tool, items, **options):
    answer = await agent.post("/v1/batches", {"tool_name": tool.name, "items": items} | options)
    assert answer.status == 202, answer.body
    return f"/v1/batches/{answer.json['batch_id']}"


async def finish(agent, path):
    """The batch once it has ended, and its items."""
    batch = (await agent.get(f"{path}?wait=20", edge=1)).json
    assert batch["state"] != "running", batch
    return batch, [json.loads(line) for line in (await agent.get(f"{path}/items")).body.splitlines()]


async def reaches(agent, path, **wanted):
    async def reached():
        return wanted.items() <= (await agent.get(path)).json.items()

    await until(reached)


async def test_outcomes_keep_input_order_whatever_order_they_end_in(scene):
    async def first_is_last(visit):
        if visit.params["n"] == 0:
            await until(lambda: len(tool.ledger) == 100)
        return web.Response(text=json.dumps(visit.params, indent=2), content_type="application/json")

    tool, agent = await scene.tool(first_is_last, effect="read"), await scene.agent()
    path = await start(agent, tool, numbered(100))
    batch, items = await finish(agent, path)
    assert {"state": "succeeded", "total": 100, "succeeded": 100, "failed": 0}.items() <= batch.items()
    assert [(item["index"], item["result"]) for item in items] == list(enumerate(numbered(100)))
    tail = (await agent.get(f"{path}/items?offset=98")).body.splitlines()
    assert [json.loads(line) for line in tail] == items[98:]
    await until(lambda: len(scene.cluster.audit(batch_id=batch["batch_id"], kind="call")) == 100)


@pytest.mark.parametrize(("effect", "asked", "expected"), [("read", None, 32), ("write", None, 1), ("write", 5, 5)])
async def test_concurrency(scene, effect, asked, expected):
    tool, agent = await scene.tool(effect=effect), await scene.agent()
    tool.gate.clear()
    path = await start(agent, tool, numbered(70), concurrency=asked)
    await until(lambda: tool.in_flight >= expected)
    await agent.get(f"{path}?wait=0.1")
    tool.gate.set()
    await finish(agent, path)
    assert tool.most_in_flight == expected
    assert (tool.seen("n") if expected == 1 else sorted(tool.seen("n"))) == list(range(70))


async def test_a_bad_line_fails_alone(scene):
    tool, agent = await scene.tool(effect="read", params_schema={"required": ["n"]}), await scene.agent()
    lines = [b'\xef\xbb\xbf{"n": 1.0}', b"", b"{}", b'{"n":', b'{"n": "\xff"}', b"[" * 9999, b'{"n": 2}']
    started = await agent.post(f"/v1/batches?tool_name={tool.name}", data=b"\r\n".join(lines))
    batch, items = await finish(agent, f"/v1/batches/{started.json['batch_id']}")
    assert (batch["state"], batch["succeeded"], batch["failed"]) == ("failed", 2, 4)
    errors = [(item["error"]["code"], item["error"]["already_started"]) for item in items[1:5]]
    assert errors == [(code, False) for code in ("invalid_params", "bad_request", "bad_request", "too_large")]
    assert sorted(visit.body for visit in tool.ledger) == [b'{"n": 1.0}', b'{"n": 2}']


async def test_an_empty_batch_succeeds(scene):
    tool, agent = await scene.tool(), await scene.agent()
    batch, items = await finish(agent, await start(agent, tool, []))
    assert (batch["state"], batch["total"], items) == ("succeeded", 0, [])


async def test_a_repeat_joins_the_batch_and_leaves_no_second_copy(scene):
    tool, agent, other = await scene.tool(), await scene.agent(), await scene.agent()
    paths = await asyncio.gather(*(start(agent, tool, numbered(3), request_id="r") for _ in range(4)))
    batch, _ = await finish(agent, paths[0])
    assert (len(set(paths)), tool.seen("n")) == (1, [0, 1, 2])
    assert (
        await agent.post("/v1/batches", {"tool_name": tool.name, "items": [], "request_id": "r"})
    ).code == "conflict"
    assert await start(other, tool, numbered(3), request_id="r") != paths[0]
    [folder] = scene.cluster.folder.glob(f"blobs/*/{batch['batch_id']}")
    await until(lambda: list(folder.parent.iterdir()) == [folder])


async def test_only_its_agent_and_operators_reach_a_batch(scene):
    tool, agent, other = await scene.tool(), await scene.agent(), await scene.agent(allow=[])
    path = await start(agent, tool, numbered(1))
    attempts = [other.get(path), other.get(f"{path}/items"), other.post(f"{path}/cancel"), other.post(f"{path}/retry")]
    assert [answer.code for answer in await asyncio.gather(*attempts)] == ["not_found"] * 4
    assert (await other.post("/v1/batches", {"tool_name": tool.name, "items": [{}]})).code == "forbidden"
    assert (await finish(scene.operator, path))[0]["state"] == "succeeded"


async def test_cancel_lets_the_started_write_end_and_retry_runs_the_rest(scene):
    tool, agent = await scene.tool(), await scene.agent()
    tool.gate.clear()
    path = await start(agent, tool, numbered(5))
    await until(lambda: tool.ledger)
    assert (await agent.post(f"{path}/retry")).code == "conflict"
    cancelling = asyncio.create_task(agent.post(f"{path}/cancel", edge=1))
    await reaches(agent, path, cancelled=4)
    tool.gate.set()
    await cancelling
    batch, items = await finish(agent, path)
    assert (batch["state"], [item["state"] for item in items]) == ("cancelled", ["succeeded"] + ["cancelled"] * 4)
    await agent.post(f"{path}/retry")
    assert (await finish(agent, path))[0]["succeeded"] == 5
    assert tool.seen("n") == [0, 1, 2, 3, 4]


async def test_cancel_stops_reads_in_flight_and_tells_truly_which_started(scene):
    tool, agent = await scene.tool(effect="read"), await scene.agent()
    tool.gate.clear()
    path = await start(agent, tool, numbered(6000), concurrency=4)
    await until(lambda: tool.in_flight == 4)
    await agent.post(f"{path}/cancel")
    batch, items = await finish(agent, path)
    assert (batch["state"], batch["cancelled"]) == ("cancelled", 6000)
    assert set(tool.seen("n")) <= {item["index"] for item in items if item["error"]["already_started"]}


async def test_retry_repeats_failures_but_never_an_unknown(scene):
    async def uneven(visit):
        status = {0: 504, 1: 422}.get(visit.params["n"], 200) if tool.seen("n").count(visit.params["n"]) == 1 else 200
        return web.json_response(visit.params, status=status)

    tool, agent = await scene.tool(uneven), await scene.agent()
    path = await start(agent, tool, numbered(3))
    batch, _ = await finish(agent, path)
    assert (batch["state"], batch["failed"], batch["unknown"]) == ("failed", 2, 1)
    await agent.post(f"{path}/retry")
    _, items = await finish(agent, path)
    assert [item["state"] for item in items] == ["unknown", "succeeded", "succeeded"]
    assert tool.seen("n") == [0, 1, 2, 1]
    assert (await agent.post(f"/v1/calls/{items[0]['call_id']}/notes", {"text": "it ran"})).status == 200


async def test_a_retry_that_meets_an_outage_does_not_pause_for_rows_that_are_done(scene):
    async def first_is_unwelcome(visit):
        return web.Response(status=200 if visit.params["n"] else 503)

    tool, agent = await scene.tool(first_is_unwelcome), await scene.agent()
    path = await start(agent, tool, numbered(150))
    await finish(agent, path)
    await agent.post(f"{path}/retry")
    assert (await finish(agent, path))[0]["succeeded"] == 149


async def test_redis_forgets_rows_that_are_saved(scene):
    async def odd_ones_fail(visit):
        return web.Response(status=422 if visit.params["n"] % 2 else 200)

    tool, agent = await scene.tool(odd_ones_fail, effect="read"), await scene.agent()
    batch, _ = await finish(agent, await start(agent, tool, numbered(20)))
    redis, rows = scene.cluster.redis, f"*{batch['batch_id']}_*"
    assert (batch["failed"], redis.keys(rows)) == (10, [])
    assert not [row for key in redis.keys("*ended:*") for row in redis.zscan_iter(key, rows)]


async def test_items_are_paced_and_leave_some_of_the_limit_to_single_calls(scene):
    tool, agent = await scene.tool(effect="read", rate_limit={"qps": 0.001, "burst": 10}), await scene.agent()
    path = await start(agent, tool, numbered(20))
    await reaches(agent, path, succeeded=5)
    assert (await agent.call(tool)).status == 200
    await scene.redefine(tool, rate_limit={"qps": 1000})
    assert (await finish(agent, path))[0]["succeeded"] == 20


async def test_at_the_deadline_what_has_not_started_fails(scene):
    tool, agent = await scene.tool(effect="read", rate_limit={"qps": 0.001, "burst": 1}), await scene.agent()
    _, items = await finish(agent, await start(agent, tool, numbered(100), timeout_ms=1000))
    assert {(item["error"]["code"], item["error"]["already_started"]) for item in items[1:]} == {("timeout", False)}
    assert tool.seen("n") == [0]


async def test_revocation_stops_a_batch(scene):
    tool, agent = await scene.tool(), await scene.agent()
    tool.gate.clear()
    path = await start(agent, tool, numbered(50))
    await until(lambda: tool.ledger)
    await scene.operator.post(f"/v1/admin/agents/{agent.id}/revoke")
    tool.gate.set()
    _, items = await finish(scene.operator, path)
    assert (items[-1]["error"]["code"], tool.seen("n")) == ("unauthenticated", [0])


async def test_items_of_one_key_keep_their_order(scene):
    tool, agent = await scene.tool(order_by="sku"), await scene.agent()
    tool.gate.clear()
    path = await start(agent, tool, [{"sku": n % 2, "n": n} for n in range(20)], concurrency=8)
    await until(lambda: tool.in_flight == 2)
    tool.gate.set()
    await finish(agent, path)
    assert ([n for n in tool.seen("n") if n % 2], tool.most_in_flight) == (list(range(1, 20, 2)), 2)


async def test_large_items_narrow_the_window(scene):
    tool, agent = await scene.tool(effect="read"), await scene.agent()
    tool.gate.clear()
    batch = await (await agent.connect()).batch(tool.name, ({"text": "x" * 4_000_000} for _ in range(14)))
    await until(lambda: tool.in_flight >= 9)
    await batch.poll(wait=0.5)
    assert tool.in_flight == 9
    await batch.cancel()


async def test_a_batch_of_long_running_jobs(scene):
    async def job(visit):
        if visit.request.method == "GET":
            return visit.request.path
        return web.Response(status=202, headers={"location": f"/{visit.params['n']}"})

    tool, agent = await scene.tool(job, long_running=True, poll_interval="100ms"), await scene.agent()
    _, items = await finish(agent, await start(agent, tool, numbered(3), concurrency=2))
    assert [item["result"] for item in items] == ["/0", "/1", "/2"]


@pytest.mark.parametrize("transport", ["websocket", "http"])
async def test_both_sdk_clients(scene, transport):
    tool, agent = await scene.tool(effect="read"), await scene.agent()
    rows = [*numbered(300), {"text": "x" * 600_000}]
    connection = await agent.connect(transport=transport)
    batch = await connection.batch(tool.name, iter(rows), concurrency=8)
    assert (await batch).succeeded == 301
    assert [item.data async for item in connection.attach_batch(batch.batch_id).items()] == rows

    def program():
        with AgentReachClient(agent.id, scene.cluster.edges[1].url, agent.key, transport=transport) as client:
            assert [item.data for item in client.attach_batch(batch.batch_id).items(1)] == rows[1:]
            own = client.batch(tool.name, rows[:2])
            assert own.result(15).state == own.poll().state == own.cancel().state == "succeeded"
            assert own.retry().state == "running"
            assert own.result(15).succeeded == 2

    await asyncio.to_thread(program)
    assert len(tool.ledger) == 303


async def test_an_upload_that_breaks_off_makes_no_batch(scene):
    def rows():
        yield from ({"text": "x" * 1000} for _ in range(1000))
        raise ValueError("row 1001 is unreadable")

    tool, agent = await scene.tool(effect="read"), await scene.agent()
    connection = await agent.connect()
    with pytest.raises(Exception, match="row 1001"):
        await connection.batch(tool.name, rows())
    await (await connection.batch(tool.name, [{}]))
    assert len(tool.ledger) == 1


async def test_limits_are_named(own_scene):
    scene = await own_scene(streams=0, max_batch_items=3, max_open_batches=1, max_envelope_bytes=1000)
    tool, agent = await scene.tool(), await scene.agent()
    url = f"/v1/batches?tool_name={tool.name}"
    assert "3 items" in (await agent.post(url, data="{}\n" * 4)).error["message"]
    for ending in ("", "\n"):
        assert "1000 bytes" in (await agent.post(url, data="1" * 1001 + ending)).error["message"]
    assert (await agent.post(url + "&concurrency=0", data="{}")).code == "bad_request"
    await start(agent, tool, [{}])
    assert (await agent.post(url, data="{}")).code == "backlog_full"
