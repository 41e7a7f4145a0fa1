"""What `reach batch` says about a batch. Remarks go to standard error, to leave standard output to data."""

import sys
from collections import Counter
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from agent_reach.wire import TERMINAL_STATES, BatchView
from reach_cli.batch.prepare import Prepared, Tool
from reach_cli.output import print_json, print_rows, printable

ERRORS_SHOWN = 20
SAMPLES_SHOWN = 5


@dataclass
class Tally:
    """The rows of an output by state. Unlike a batch's own counts, it includes the rows that were never sent."""

    states: Counter[str] = field(default_factory=Counter)
    error_count: int = 0
    first_errors: list[str] = field(default_factory=list)

    def count(self, state: str, error: str | None) -> None:
        self.states[state] += 1
        if error:
            self.error_count += 1
            if len(self.first_errors) < ERRORS_SHOWN:
                self.first_errors.append(error)

    @property
    def all_succeeded(self) -> bool:
        return not self.error_count and self.states.keys() <= {"succeeded"}

    def error_lines(self) -> list[str]:
        hidden = self.error_count - len(self.first_errors)
        return [*self.first_errors, f"and {hidden:,} more"] if hidden else self.first_errors

    def __str__(self) -> str:
        return f"{rows(self.states.total())}: " + ", ".join(f"{n:,} {state}" for state, n in self.states.most_common())


def tell(*remarks: str) -> None:
    for remark in remarks:
        print(printable(remark), file=sys.stderr, flush=True)


def rows(count: int) -> str:
    return "1 row" if count == 1 else f"{count:,} rows"


def ended_items(batch: BatchView) -> int:
    return batch.succeeded + batch.failed + batch.cancelled


def print_batch(batch: BatchView, as_json: bool) -> None:
    if as_json:
        print_json(batch)
        return
    row = {name: getattr(batch, name) for name in batch.__struct_fields__}
    row["state"] = "paused" if batch.paused and batch.state == "running" else batch.state
    print_rows(
        [row], ["batch_id", "tool_name", "state", "total", "succeeded", "failed", "unknown", "cancelled"], False, ""
    )


def bad_rows(prepared: Prepared) -> Tally:
    tally = Tally()
    if len(prepared.items) < len(prepared.rows):
        for row in prepared.rows:
            if row.problem:
                tally.count("failed", f"line {row.line}: {row.problem}")
    return tally


def print_plan(prepared: Prepared, bad: Tally, as_json: bool) -> None:
    mapping = [
        {"column": column, "parameter": parameter, "type": str(expected)}
        for (parameter, column), expected in prepared.links.items()
    ]
    samples = list(islice(prepared.items, SAMPLES_SHOWN))
    if as_json:
        counts = {"total": len(prepared.rows), "ready": len(prepared.items), "bad": bad.error_count}
        print_json({**counts, "mapping": mapping, "samples": samples, "errors": bad.first_errors})
        return
    print_rows(mapping, ["column", "parameter", "type"], False, "no column is sent")
    for line in ("", *(bytes(sample).decode() for sample in samples), "", *bad.error_lines()):
        print(printable(line))
    target = f"{prepared.tool.name} ({prepared.tool.effect})"
    print(f"{rows(len(prepared.items))} would go to {target}, {bad.error_count:,} would not; nothing was started")


def tell_ran_before(batch: BatchView, tool: Tool) -> None:
    consequence = "no row was run again" if tool.effect == "write" else "its results may be out of date"
    tell(
        f"these rows already ran as batch {batch.batch_id}, and {consequence}; "
        "to run them all anew, add --again NAME with a name not used before"
    )


def tell_next_steps(batch: BatchView, tool: Tool | None, tally: Tally) -> None:
    if batch.state not in TERMINAL_STATES:
        tell("the batch is still running; --wait waits for its end")
    elif batch.failed + batch.cancelled > batch.unknown:
        tell(f"`reach batch retry {batch.batch_id}` sends its failed and cancelled calls again")
    if batch.unknown:
        tell("a row whose state is unknown may have run, so it is never retried; look it up in the tool")
    if tool and tool.effect == "write" and tally.error_count:
        tell("put rows that you mend in a file of their own: an edited file is a new batch, and all of it would run")


def print_summary(batch: BatchView | None, tally: Tally, output: Path, ran_before: bool) -> None:
    """The batch as JSON, counted by rows. There is no batch when no row could be sent."""
    state = batch.state if batch else "failed"
    print_json(
        {
            "batch_id": batch.batch_id if batch else None,
            "state": "failed" if state == "succeeded" and not tally.all_succeeded else state,
            "total": tally.states.total(),
            "succeeded": tally.states["succeeded"],
            "failed": tally.states["failed"] + tally.states["unknown"],
            "unknown": tally.states["unknown"],
            "cancelled": tally.states["cancelled"],
            "ran_before": ran_before,
            "output": str(output),
            "errors": tally.first_errors,
        }
    )
