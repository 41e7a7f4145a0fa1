"""Reads through Kafka and writes on the bypass, from the caller's side and the tool's."""

import asyncio
import json
import re

import pytest
from aiohttp import web

from tests.harness.waiting import until

PATHS = {"kafka read": {"effect": "read"}, "direct read": {"effect": "read", "path": "direct"}, "write": {}}
every_path = pytest.mark.parametrize("kind", PATHS.values(), ids=PATHS)


@every_path
async def test_parameters_and_results_pass_unchanged(scene, kind):
    tool, agent = await scene.tool(**kind), await scene.agent()
    params = '{"z": 1.0, "a": 123456789012345678901234567890, "city": "上海 🌧", "e": 1e400, "d": 0.10}'
    answer = await agent.post("/v1/calls", data=f'{{"tool_name": "{tool.name}", "params": {params}}}')
    assert answer.status == 200
    assert tool.ledger[0].body == params.encode()
    assert params.encode() in answer.body


@every_path
async def test_the_tool_learns_who_calls(scene, kind):
    tool, agent = await scene.tool(**kind), await scene.agent()
    traceparent = f"00-{'a' * 32}-{'b' * 16}-01"
    call = (await agent.call(tool, traceparent=traceparent)).json
    headers = tool.ledger[0].headers
    assert re.fullmatch(rf"trace_\d{{10}}_{agent.id}_\w+", call["trace_id"])
    assert (headers["Reach-Agent-Id"], headers["Reach-Trace-Id"]) == (agent.id, call["trace_id"])
    assert headers["traceparent"] == traceparent
    assert headers["Idempotency-Key"]
    assert "Authorization" not in headers


async def test_a_read_goes_through_kafka_and_a_write_does_not(scene):
    read, write, agent = await scene.tool(effect="read"), await scene.tool(), await scene.agent()
    await agent.call(write)
    await agent.call(read, {"n": 1})
    [message] = [each for each in scene.cluster.messages("calls") if agent.id.encode() in each.key()]
    assert message.key() == f"{agent.id}:{read.name}".encode()
    assert message.value().startswith(b"\xc3\x01")


@every_path
async def test_every_call_and_refusal_is_audited_once(scene, kind):
    tool = await scene.tool(params_schema={"required": ["n"]}, **kind)
    agent = await scene.agent()
    done = (await agent.call(tool, {"n": 1}, on_behalf_of="u1", seq=4)).json
    await agent.call(tool, {})

    def audited():
        records = scene.cluster.audit(agent_id=agent.id, kind="call")
        return len(records) == 2 and {record["outcome"]: record for record in records}

    records = await until(audited)
    expected = {"call_id": done["call_id"], "trace_id": done["trace_id"], "on_behalf_of": "u1", "client_seq": 4}
    assert expected.items() <= records["succeeded"].items()
    assert records["succeeded"]["endpoint"] == tool.url
    assert records["invalid_params"]["tool_name"] == tool.name


async def test_a_write_repeated_at_once_over_two_edges_runs_once(scene):
    async def slowly(visit):
        await asyncio.sleep(0.1)
        return {"receipt": len(tool.ledger)}

    tool, agent = await scene.tool(slowly), await scene.agent()
    answers = await asyncio.gather(*(agent.call(tool, {"a": 1}, n % 2, request_id="pay-7") for n in range(50)))
    assert len(tool.ledger) == 1
    assert len({answer.body for answer in answers}) == 1
    assert answers[0].json["result"] == {"receipt": 1}
    assert (await agent.outcome(answers[0].json["call_id"], edge=1)) == answers[0].json


async def test_a_repeat_must_have_the_same_parameters_but_not_the_same_spelling(scene):
    tool, other_tool, agent, other = await scene.tool(), await scene.tool(), await scene.agent(), await scene.agent()
    first = await agent.call(tool, {"a": 1, "b": 2}, request_id="r")
    assert (await agent.call(tool, {"b": 2, "a": 1}, request_id="r")).json == first.json
    assert (await agent.call(tool, {"a": 1, "b": 3}, request_id="r")).status == 409
    assert (await agent.call(other_tool, {"a": 1, "b": 2}, request_id="r")).code == "conflict"
    assert (await other.call(tool, {"a": 1, "b": 2}, request_id="r")).json["call_id"] != first.json["call_id"]
    assert len({visit.headers["Idempotency-Key"] for visit in tool.ledger}) == len(tool.ledger) == 2


async def test_idempotency_key_derives_the_request_id(scene):
    tool, agent = await scene.tool(idempotency_key=["order_id"]), await scene.agent()
    first = await agent.call(tool, {"order_id": 7})
    through_sdk = await (await agent.connect(1)).call_tool(tool.name, {"order_id": 7})
    assert through_sdk.call_id == first.json["call_id"]
    assert (await agent.call(tool, {"order_id": 7, "amount": 2})).code == "conflict"
    assert (await agent.call(tool, {"amount": 2})).code == "invalid_params"
    assert (await agent.call(tool, {"order_id": 8})).status == 200
    assert tool.seen("order_id") == [7, 8]


async def test_idempotency_key_also_holds_for_the_items_of_batches(scene):
    tool, agent = await scene.tool(idempotency_key="order_id"), await scene.agent()
    connection = await agent.connect()
    first = await connection.call_tool(tool.name, {"order_id": 7})
    for _ in range(2):
        batch = await connection.batch(tool.name, [{"order_id": 7}, {"order_id": 8}, {"order_id": 8}])
        assert (await batch).succeeded == 3
        assert first.call_id in [item.call_id async for item in batch.items()]
    assert (await connection.call_tool(tool.name, {"order_id": 8})).status == "success"
    assert tool.seen("order_id") == [7, 8]


async def test_a_job_whose_progress_is_no_number_harms_nothing(scene):
    async def accept(visit):
        return web.json_response({"progress": True}, status=202)

    tool, agent = await scene.tool(accept, long_running=True, deadline="300ms"), await scene.agent()
    assert (await agent.call(tool)).json["state"] == "unknown"


async def test_a_call_that_never_ran_uses_up_its_request_id_but_not_a_derived_one(scene):
    tool, agent = await scene.tool(idempotency_key="order_id", retries=0), await scene.agent()
    await tool.stop()
    named, derived = await agent.call(tool, {"order_id": 1}, request_id="r"), await agent.call(tool, {"order_id": 2})
    assert [(each.code, each.error["already_started"]) for each in (named, derived)] == [("unavailable", False)] * 2
    await tool.start()
    assert (await agent.call(tool, {"order_id": 1}, request_id="r")).json == named.json
    assert (await agent.call(tool, {"order_id": 2})).status == 200
    assert tool.seen("order_id") == [2]
    assert (await agent.outcome(derived.json["call_id"]))["state"] == "failed"


async def test_a_write_that_times_out_is_unknown_for_good_and_a_late_result_is_a_note(scene):
    tool, agent = await scene.tool(timeout_ms=100), await scene.agent()
    tool.gate.clear()
    answer = await agent.call(tool, {"n": 1}, request_id="r")
    assert (answer.status, answer.code, answer.json["state"]) == (502, "outcome_unknown", "unknown")
    assert answer.error["already_started"]
    tool.gate.set()

    async def noted():
        return (await agent.outcome(answer.json["call_id"])).get("notes")

    assert (await until(noted))[0]["result"] == {"n": 1}
    assert (await agent.call(tool, {"n": 1}, 1, request_id="r")).json["state"] == "unknown"
    assert len(tool.ledger) == 1


async def test_a_write_whose_connection_breaks_is_unknown_unless_idempotent(scene):
    async def hang_up_once(visit):
        if len(visit.params) and visit.params["n"] not in hung_up:
            hung_up.add(visit.params["n"])
            visit.request.transport.abort()
        return {}

    hung_up = set()
    plain, safe = await scene.tool(hang_up_once), await scene.tool(hang_up_once, idempotent=True)
    agent = await scene.agent()
    assert (await agent.call(plain, {"n": 1})).json["state"] == "unknown"
    assert len(plain.ledger) == 1
    assert (await agent.call(safe, {"n": 2})).status == 200
    first, second = (visit.headers for visit in safe.ledger)
    assert (first["Idempotency-Key"], first["Reach-Seq"]) == (second["Idempotency-Key"], second["Reach-Seq"])


async def test_a_wait_that_runs_out_says_whether_the_write_started(scene):
    tool, agent = await scene.tool(), await scene.agent()
    tool.gate.clear()
    running = await agent.call(tool, {"n": 1}, timeout_ms=150)
    queued = await agent.call(tool, {"n": 2}, 1, timeout_ms=150)
    assert (running.status, running.code, running.error["already_started"]) == (504, "timeout", True)
    assert (queued.code, queued.error["already_started"]) == ("timeout", False)
    assert "concurrency" in queued.error["message"] and "order_by" in queued.error["message"]
    tool.gate.set()
    assert (await agent.outcome(running.json["call_id"], edge=1))["result"] == {"n": 1}
    assert (await agent.outcome(queued.json["call_id"]))["error"] == queued.error
    await agent.call(tool, {"n": 3})
    assert tool.seen("n") == [1, 3]


async def test_an_impatient_repeat_does_not_withdraw_a_call_that_another_waits_for(scene):
    tool, agent = await scene.tool(), await scene.agent()
    tool.gate.clear()
    await agent.submit(tool, {"n": 1})
    patient = asyncio.ensure_future(agent.call(tool, {"n": 2}, request_id="r"))

    async def queued():
        return (await agent.get("/v1/calls?state=queued")).json["calls"]

    await until(queued)
    impatient = await agent.call(tool, {"n": 2}, 1, request_id="r", timeout_ms=100)
    assert (impatient.code, impatient.error["already_started"]) == ("timeout", True)
    tool.gate.set()
    assert (await patient).status == 200
    assert tool.seen("n") == [1, 2]


@pytest.mark.parametrize("path", ["kafka", "direct"])
async def test_a_read_times_out_by_the_tools_limit_or_the_callers(scene, path):
    tool, agent = await scene.tool(effect="read", path=path, timeout="200ms"), await scene.agent()
    tool.gate.clear()
    by_tool, by_caller = await agent.call(tool), await agent.call(tool, timeout_ms=80)
    assert [(each.code, each.error["already_started"]) for each in (by_tool, by_caller)] == [("timeout", True)] * 2
    assert "200 ms" in by_tool.error["message"]
    assert len(tool.ledger) == 2
    assert (await agent.get(f"/v1/calls/{by_caller.json['call_id']}")).status == 404


@every_path
async def test_a_tools_refusal_is_passed_on_and_not_retried(scene, kind):
    async def refuse(visit):
        return web.json_response({"why": "no such city"}, status=404)

    tool, agent = await scene.tool(refuse, **kind), await scene.agent()
    answer = await agent.call(tool)
    assert (answer.status, answer.code) == (502, "tool_failed")
    assert answer.error["details"] == {"status": 404, "body": {"why": "no such city"}}
    assert answer.json["call_id"] and len(tool.ledger) == 1


@pytest.mark.parametrize(
    ("body", "content_type", "result"),
    [
        (b"", "text/plain", None),
        (rb'["\ud83d", "\ud83d\ude00", "\\ud83d"]', "application/json", ["\ufffd", "😀", "\\ud83d"]),
        (b"plain words", "text/plain", "plain words"),
        ("café".encode("latin-1"), "text/plain; charset=latin-1", "café"),
        (b"\xff\x00", "image/png", {"content_type": "image/png", "base64": "/wA="}),
    ],
)
async def test_an_answer_that_is_not_json_still_becomes_a_result(scene, body, content_type, result):
    async def answer(visit):
        return web.Response(body=body, headers={"content-type": content_type})

    tool, agent = await scene.tool(answer), await scene.agent()
    assert (await agent.call(tool)).json["result"] == result


async def test_checks_run_in_order(scene):
    tool = await scene.tool(params_schema={"properties": {"n": {"type": "integer"}}}, rate_limit={"qps": 0.001})
    agent, stranger = await scene.agent(), await scene.agent(allow=[])
    assert (await stranger.call(tool, {"n": "x"})).code == "forbidden"
    assert (await stranger.call("no.such.tool")).code == "forbidden"
    assert (await agent.call(f"{scene.space}.missing")).code == "not_found"
    first = await agent.call(tool, {"n": 1}, request_id="r")
    invalid = await agent.call(tool, {"n": "x"}, request_id="r")
    assert (invalid.status, invalid.error["details"]["problems"][0]["path"]) == (422, ["n"])
    assert (await agent.call(tool, {"n": 1}, request_id="r")).json == first.json
    assert (await agent.call(tool, {"n": 1})).code == "rate_limited"


async def test_a_repeat_that_new_rules_refuse_does_not_claim_that_nothing_ran(scene):
    tool, agent = await scene.tool(), await scene.agent()
    await agent.call(tool, request_id="ran")
    await scene.redefine(tool, params_schema=False)
    refusals = [await agent.call(tool, request_id=request_id) for request_id in ("ran", "new")]
    assert [(each.status, each.error["already_started"]) for each in refusals] == [(422, True), (422, False)]


async def test_a_repeated_key_cannot_show_the_schema_one_value_and_the_tool_another(scene):
    tool = await scene.tool(params_schema={"properties": {"amount": {"maximum": 100}}})
    agent = await scene.agent()
    for params in ('{"amount": 999, "amount": 1}', r'{"amount": 999, "\u0061mount": 1, "x": "\u003a"}'):
        answer = await agent.post("/v1/calls", data=f'{{"tool_name": {json.dumps(tool.name)}, "params": {params}}}')
        assert answer.code == "bad_request"
    assert not tool.ledger


async def test_no_agent_sees_anothers_call(scene):
    tool, agent, other = await scene.tool(), await scene.agent(), await scene.agent()
    path = f"/v1/calls/{(await agent.call(tool)).json['call_id']}"
    assert [(await other.request(method, path)).status for method in ("GET", "DELETE")] == [404, 404]
    assert (await other.get(f"/v1/calls?state=succeeded&agent_id={agent.id}")).json == {"calls": []}
    assert (await scene.operator.get(path)).status == 200
