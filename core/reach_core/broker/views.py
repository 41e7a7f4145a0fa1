"""A call as its owner sees it, the same by socket, poll and callback."""

import msgspec
from msgspec.structs import replace

from agent_reach.wire import CallView, Note, ResultRef
from reach_core.model.call import Call, Outcome
from reach_core.store.messages import Message


def view_of(base_url: str, call: Call, state: str, outcome: Outcome | None, progress: float | None = None) -> CallView:
    view = CallView(
        call.call_id, state, call.tool_name, call.agent_id, call.request_id, call.trace_id, call.accepted_at
    )
    if outcome is None:
        view.progress = progress
    else:
        view.result, view.error = outcome.result, outcome.error
        view.result_ref = absolute(base_url, outcome.result_ref)
    return view


def view_of_record(base_url: str, record: Message) -> CallView:
    view = view_of(base_url, record.read_call(), record.state, record.read_outcome(), record.progress)
    view.notes = [msgspec.json.decode(note, type=Note) for note in record.notes] if record.notes else None
    return view


def absolute(base_url: str, ref: ResultRef | None) -> ResultRef | None:
    return replace(ref, url=base_url + ref.url) if ref else None
