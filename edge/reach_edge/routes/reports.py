"""Where long-running tools report. The URL itself is the credential, and good for one call."""

from typing import Any

from reach_core.broker.jobs import REPORTS_PATH, Report
from reach_edge.decoding import decode
from reach_edge.routing import ANYONE, Ask, Routes

routes = Routes()
REPORT_URL = REPORTS_PATH + "{call_id}/{secret}"


@routes.add("POST", REPORT_URL, ANYONE, body=Report, reads_own_input=True)
async def report(ask: Ask) -> Any:
    """Report progress, a result or an error. 409 means that the job is no longer wanted."""
    jobs, settings = ask.edge.broker.executor.jobs, ask.edge.settings
    record = await jobs.find(ask["call_id"], ask["secret"])
    body = await ask.read(settings.max_document_bytes)
    await jobs.report(record, decode(body or b"{}", Report, "the report", settings.max_json_depth))
    return {}


@routes.add("POST", REPORT_URL + "/result", ANYONE)
async def report_result(ask: Ask) -> Any:
    """Report a result of any size and type: the body is the result."""
    jobs = ask.edge.broker.executor.jobs
    record = await jobs.find(ask["call_id"], ask["secret"])
    await jobs.report_stream(record, ask.chunks(), ask.request.headers.get("content-type", "")[:200])
    return {}
