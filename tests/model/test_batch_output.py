"""Putting a batch's outcomes back into input order."""

import json
from collections import Counter

from hypothesis import given
from hypothesis import strategies as st
from msgspec import Raw

from agent_reach.wire import BatchItem
from reach_streams.batch_output import MOST_UNSAVED_BYTES, MOST_UNSAVED_ITEMS, BatchOutput

STATES = ("succeeded", "failed", "cancelled", "unknown")


@given(st.permutations(range(7, 37)), st.sets(st.integers(7, 36)))
def test_parts_hold_each_item_once_and_in_order(endings, saved_around):
    output, lines = BatchOutput(7, {"failed": 7}), []

    def save(part):
        lines.extend(line for line, _, _ in part)
        output.part_saved(part)

    for index in endings:
        part = output.next_part()
        output.add(BatchItem(index, STATES[index % 4], result=Raw(b"[\n1]")))  # while the part is being written
        if index in saved_around:
            save(part)
    save(output.next_part())
    assert [json.loads(line)["index"] for line in b"".join(lines).splitlines()] == list(range(7, 37))
    assert output.cursor == 37
    assert output.saved == output.counts == Counter(STATES[index % 4] for index in endings) + Counter(failed=7)


def test_a_slow_first_item_bounds_what_waits_behind_it():
    output = BatchOutput(0, {})
    assert output.has_room_for(MOST_UNSAVED_ITEMS - 1) and not output.has_room_for(MOST_UNSAVED_ITEMS)
    output.add(BatchItem(1, "succeeded", result=Raw(b"1" * MOST_UNSAVED_BYTES)))
    assert not output.has_room_for(2) and not output.wants_saving
    output.add(BatchItem(0, "succeeded"))
    assert output.wants_saving
    output.part_saved(output.next_part())
    assert output.has_room_for(MOST_UNSAVED_ITEMS + 1)


def test_records_that_may_yet_hear_from_the_tool_are_kept():
    output = BatchOutput(0, {})
    for index, state in enumerate(STATES):
        output.add(BatchItem(index, state, f"call-{state}"))
    assert [call_id for _, _, call_id in output.next_part()] == ["call-succeeded", "call-failed", None, None]
