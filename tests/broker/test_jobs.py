"""Long-running tools, which report to their URL or are polled at their Location."""

import asyncio

import pytest
from aiohttp import web

from tests.harness.cluster import TOOL_SECRET
from tests.harness.scene import Client
from tests.harness.waiting import until

LARGE = "x" * 600_000


async def accept(visit):
    return web.Response(status=202)


class Job:
    """A submitted call to a tool that reports, seen from both ends."""

    @classmethod
    async def start(cls, scene, call=None, **definition):
        job = cls()
        job.tool, job.agent = await scene.tool(accept, long_running=True, **definition), await scene.agent()
        job.reporter = Client(scene, None)
        job.id = await job.agent.submit(job.tool, **call or {})
        job.url = (await until(lambda: job.tool.ledger))[0].headers["Reach-Report-Url"]
        return job

    async def report(self, **report):
        return await self.reporter.post(self.url, report)

    async def call(self, wait=15):
        return await self.agent.outcome(self.id, wait, edge=1)


async def polled_tool(scene, *answers, **definition):
    """Polls get the answers in turn, each a status, a body and perhaps headers. The last is repeated."""
    left = list(answers)

    async def handler(visit):
        if visit.request.method != "GET":
            return web.Response(status=202, headers={"location": "/jobs/7"})
        status, body, *headers = left.pop(0) if len(left) > 1 else left[0]
        return web.json_response(body, status=status, headers=dict(headers))

    return await scene.tool(handler, long_running=True, poll_interval="100ms", **definition)


def requests(tool):
    return [(visit.request.method, visit.request.path) for visit in tool.ledger]


@pytest.mark.parametrize("effect", ["read", "write"])
async def test_a_job_reports_progress_and_then_its_result(scene, effect):
    job = await Job.start(scene, effect=effect)
    assert (await job.report(progress=0.4, result=None, error=None)).status == 200
    assert {"state": "running", "progress": 0.4}.items() <= (await job.call(wait=0)).items()
    assert [(await job.report(result={"rows": n})).status for n in (1, 2)] == [200, 200]
    assert (await job.report(error="too late")).code == "conflict"
    assert (await job.call())["result"] == {"rows": 1}


async def test_a_reported_error_fails_the_call_without_showing_the_credential(scene):
    job = await Job.start(scene, auth={"mode": "bearer", "credential_id": "test_key"})
    await job.report(error={"why": f"bad token {TOOL_SECRET}"})
    error = (await job.call())["error"]
    assert (error["code"], error["already_started"]) == ("tool_failed", True)
    assert "bad token" in str(error) and TOOL_SECRET not in str(error)


async def test_a_report_url_is_good_for_its_own_call_only(scene):
    job = await Job.start(scene)
    second = await job.agent.submit(job.tool)  # accepted at all only because the first has freed the lane
    for url in (job.url.replace(job.id, second), job.url + "x"):
        assert (await job.reporter.post(url, {"result": 1})).code == "not_found"
    assert (await job.report(progress=40)).code == "bad_request"
    assert (await job.call(wait=0))["state"] == (await job.agent.outcome(second, 0))["state"] == "running"


async def test_a_result_may_arrive_before_the_202(scene):
    async def hasty(visit):
        await Client(scene, None).post(visit.headers["Reach-Report-Url"], {"result": None})
        return web.Response(status=202)

    tool, agent = await scene.tool(hasty, long_running=True), await scene.agent()
    assert {"state": "succeeded", "result": None}.items() <= (await agent.call(tool)).json.items()


async def test_a_result_of_any_type_is_streamed_and_may_be_repeated(scene):
    job = await Job.start(scene)
    for _ in range(2):
        assert (await job.reporter.post(job.url + "/result", data=LARGE)).status == 200
    await job.report(result=LARGE)
    assert (await job.agent.get((await job.call())["result_ref"]["url"])).body == LARGE.encode()
    assert len(list(scene.cluster.folder.glob(f"blobs/*/{job.id}/*"))) == 1


async def test_progress_reaches_the_socket_and_the_handle(scene):
    job = await Job.start(scene)
    socket = await job.agent.socket(edge=1)
    handle = (await job.agent.connect()).attach(job.id)
    await socket.send("tool.watch", {"call_id": job.id})
    assert (await socket.receive())["type"] == "tool.accepted"
    await job.report(progress=0.5)
    heard = await socket.receive()
    assert (heard["type"], heard["payload"]["progress"]) == ("tool.progress", 0.5)
    await until(lambda: handle.progress == 0.5)
    await job.report(result="done")
    assert (await handle).data == (await socket.receive())["payload"]["data"] == "done"


async def test_a_cancelled_job_is_told_at_its_next_report(scene):
    job = await Job.start(scene)
    call = (await job.agent.request("DELETE", f"/v1/calls/{job.id}")).json
    assert (call["state"], call["error"]["already_started"]) == ("cancelled", True)
    assert [(await job.report(progress=0.9)).code, (await job.report(result=1)).code] == ["cancelled"] * 2
    assert await job.call() == call


async def test_heartbeats_keep_a_job_alive_and_silence_ends_it(scene):
    job = await Job.start(scene, effect="read", heartbeat_timeout="1s")
    for _ in range(12):
        assert (await job.report()).status == 200
        assert (await job.call(wait=0.1))["state"] == "running"
    error = (await job.call())["error"]
    assert error["code"] == "timeout" and "heartbeat_timeout" in error["message"]


async def test_a_write_past_its_deadline_is_unknown_and_a_late_result_becomes_a_note(scene):
    job = await Job.start(scene, {"timeout_ms": 700})
    assert (await job.call())["state"] == "unknown"
    assert (await job.reporter.post(job.url + "/result", data=LARGE)).status == 200
    call = await job.call()
    assert call["state"] == "unknown"
    assert (await job.agent.get(call["notes"][0]["result"]["result_ref"]["url"])).body == LARGE.encode()


async def test_a_deadline_may_be_days_but_not_more_than_the_limit(scene):
    day = 86_400_000
    job = await Job.start(scene, {"timeout_ms": 6 * day})
    redis, accepted = scene.cluster.redis, (await job.call(wait=0))["accepted_at"]
    [timers] = redis.keys(f"*{scene.cluster.settings.prefix}*timers")
    await until(lambda: redis.zscore(timers, job.id) > accepted + 5 * day)
    assert (await job.agent.call(job.tool, mode="submit", timeout_ms=8 * day)).code == "too_large"


async def test_a_job_is_polled_through_an_outage_and_a_redirect(scene):
    answers = [(202, {"progress": 0.3}), (503, {}), (200, {"status": "In Progress"}), (303, {}, ("location", "/done"))]
    tool, agent = await polled_tool(scene, *answers, (200, {"rows": 3})), await scene.agent()
    socket = await agent.socket()
    await socket.call(tool, {}, mode="submit")
    _, progress, ended = [(await socket.receive())["payload"] for _ in range(3)]
    assert (progress["progress"], ended["data"]) == (0.3, {"rows": 3})
    assert requests(tool) == [("POST", "/"), *[("GET", "/jobs/7")] * 4, ("GET", "/done")]


@pytest.mark.parametrize(
    ("answer", "state"), [((200, {"status": "failed"}), "failed"), ((422, {}), "failed"), ((404, {}), "unknown")]
)
async def test_a_poll_can_end_a_write_badly(scene, answer, state):
    tool, agent = await polled_tool(scene, answer), await scene.agent()
    call = await agent.outcome(await agent.submit(tool))
    assert (call["state"], call["error"]["details"]["status"]) == (state, answer[0])


@pytest.mark.parametrize("status", [202, 429])
async def test_retry_after_puts_off_the_next_poll(scene, status):
    tool, agent = await polled_tool(scene, (status, {}, ("retry-after", "200")), (200, {})), await scene.agent()
    call_id = await agent.submit(tool)
    await until(lambda: len(tool.ledger) == 2)
    assert (await agent.outcome(call_id, wait=0.4))["state"] == "running"
    await agent.request("DELETE", f"/v1/calls/{call_id}", edge=1)
    await until(lambda: requests(tool)[2:] == [("DELETE", "/jobs/7")])


async def test_a_job_cancelled_before_its_202_is_withdrawn_after_it(scene):
    tool, agent = await polled_tool(scene, (202, {})), await scene.agent()
    tool.gate.clear()
    call_id = await agent.submit(tool)
    await until(lambda: tool.ledger)
    assert (await agent.request("DELETE", f"/v1/calls/{call_id}")).json["state"] == "cancelled"
    tool.gate.set()
    await until(lambda: requests(tool) == [("POST", "/"), ("DELETE", "/jobs/7")])


async def test_a_caller_may_wait_for_a_job(scene):
    tool, agent = await polled_tool(scene, (200, {"rows": 3}), effect="read"), await scene.agent()
    answers = await asyncio.gather(agent.call(tool), agent.call(tool, edge=1))
    assert [answer.json["result"] for answer in answers] == [{"rows": 3}] * 2
