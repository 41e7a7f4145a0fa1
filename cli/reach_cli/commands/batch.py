"""`reach batch`: run a tool over the rows of a file."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated, TypeVar

from cyclopts import App, Parameter, validators

from agent_reach.api import Api
from agent_reach.handles import BatchHandle
from agent_reach.wire import TERMINAL_STATES, BatchOptions, BatchView
from reach_cli.batch import remote
from reach_cli.batch.joined import write_output
from reach_cli.batch.outcomes import Outcomes
from reach_cli.batch.prepare import Prepared, Reading, Tool, prepare
from reach_cli.batch.report import (
    bad_rows,
    print_batch,
    print_plan,
    print_summary,
    rows,
    tell,
    tell_next_steps,
    tell_ran_before,
)
from reach_cli.client import ActAs, connect, request, segment
from reach_cli.errors import CommandError
from reach_cli.output import AsJson, print_json
from reach_cli.tables.model import format_of
from reach_cli.tables.writing import check_destination, replacing

T = TypeVar("T")
Output = Annotated[
    Path | None,
    Parameter(name=("--output", "-o"), help="Write the rows to this .csv, .tsv, .json or .jsonl file, not the screen."),
]
Input = Annotated[
    Path | None,
    Parameter(name=("--input", "-i"), help="The file that the batch ran, to put its columns beside the results."),
]
Detach = Annotated[bool, Parameter(negative=(), help="Print the batch's id and return, without waiting.")]
AS_WRITTEN = Reading()

app = App(name="batch")


@app.command
def run(
    tool: str,
    file: Path,
    /,
    *,
    output: Output = None,
    act_as: ActAs = None,
    reading: Reading = AS_WRITTEN,
    concurrency: Annotated[int | None, Parameter(validator=validators.Number(gte=1))] = None,
    again: str | None = None,
    dry_run: Annotated[bool, Parameter(negative=())] = False,
    detach: Detach = False,
    as_json: AsJson = False,
) -> None:
    """Call a tool once for each row of a file. The same command resumes the batch; it runs no row twice.

    Parameters
    ----------
    tool
        The tool's name.
    file
        CSV, TSV, JSON or JSON Lines.
    concurrency
        Calls in flight at once: 32 for a read and 1 for a write, unless set.
    again
        Run every row anew, though the file has run before. Takes any name for the new run, such as 2 or today's date.
    dry_run
        Show the mapping, sample parameters and bad rows, and start nothing.
    """
    _check_output(output, file, detach)
    prepared = _prepare(file, tool, reading, act_as)
    if dry_run:
        print_plan(prepared, bad := bad_rows(prepared), as_json)
        sys.exit(1 if bad.error_count else 0)
    if not prepared.items:
        if detach:
            raise CommandError(f"no row of {file} can be sent; --dry-run shows why")
        _finish(None, prepared, Outcomes("failed"), output, as_json)
        return

    options = BatchOptions(tool_name=tool, concurrency=concurrency, request_id=prepared.request_id(again))
    batch = _with_broker(act_as, lambda api: remote.start(api, options, prepared))
    ran_before = batch.state in TERMINAL_STATES
    if ran_before:
        tell_ran_before(batch, prepared.tool)
    else:
        tell(f"batch {batch.batch_id}: {rows(batch.total)} for {tool}")
    if detach:
        tell(*(bad := bad_rows(prepared)).error_lines())
        _print_detached(batch, as_json)
        sys.exit(1 if bad.error_count else 0)
    batch = _watch(batch, act_as, "run the same command to resume watching")
    _finish(batch, prepared, _outcomes(batch, act_as), output, as_json, ran_before=ran_before)


@app.command
def status(batch_id: str, /, *, act_as: ActAs = None, as_json: AsJson = False) -> None:
    """Show how far a batch is."""
    print_batch(_poll(batch_id, act_as), as_json)


@app.command
def results(
    batch_id: str,
    /,
    *,
    file: Input = None,
    output: Output = None,
    act_as: ActAs = None,
    reading: Reading = AS_WRITTEN,
    wait: Annotated[bool, Parameter(negative=(), help="Wait for the batch to end first.")] = False,
    as_json: AsJson = False,
) -> None:
    """Write a batch's outcomes so far."""
    _check_output(output, file)
    batch = _poll(batch_id, act_as)
    prepared = _prepare_again(file, batch, reading, act_as)
    if wait:
        batch = _watch(batch, act_as, "run the same command to resume watching")
    _finish(batch, prepared, _outcomes(batch, act_as), output, as_json)


@app.command
def cancel(batch_id: str, /, *, act_as: ActAs = None, as_json: AsJson = False) -> None:
    """Start no more rows of a batch. Those that have started end first."""
    print_batch(_with_broker(act_as, lambda api: BatchHandle(api, batch_id).cancel()), as_json)


@app.command
def retry(
    batch_id: str,
    /,
    *,
    file: Input = None,
    output: Output = None,
    act_as: ActAs = None,
    reading: Reading = AS_WRITTEN,
    detach: Detach = False,
    as_json: AsJson = False,
) -> None:
    """Run a batch's failed and cancelled rows again, never those whose outcome is unknown, and write all its rows."""
    _check_output(output, file, detach)
    prepared = _prepare_again(file, _poll(batch_id, act_as), reading, act_as)
    batch = _with_broker(act_as, lambda api: BatchHandle(api, batch_id).retry())
    if detach:
        _print_detached(batch, as_json)
        return
    batch = _watch(batch, act_as, f"`reach batch results {batch_id} --wait` resumes watching")
    _finish(batch, prepared, _outcomes(batch, act_as), output, as_json)


def _with_broker(act_as: str | None, step: Callable[[Api], Awaitable[T]]) -> T:
    """Each step has a loop of its own, so that Ctrl-C also stops the long work on files between them at once."""

    async def connected() -> T:
        async with connect(act_as) as api:
            return await step(api)

    return asyncio.run(connected())


def _poll(batch_id: str, act_as: str | None) -> BatchView:
    return _with_broker(act_as, lambda api: BatchHandle(api, batch_id).poll())


def _outcomes(batch: BatchView, act_as: str | None) -> Outcomes:
    return _with_broker(act_as, lambda api: remote.fetch_outcomes(api, batch))


def _watch(batch: BatchView, act_as: str | None, how_to_resume: str) -> BatchView:
    try:
        return _with_broker(act_as, lambda api: remote.watch(api, batch))
    except KeyboardInterrupt:
        tell(f"the batch goes on: {how_to_resume}, and `reach batch cancel {batch.batch_id}` stops it")
        sys.exit(130)


def _check_output(output: Path | None, file: Path | None, detach: bool = False) -> None:
    if output:
        check_destination(output, file)
        if detach:
            tell(f"--detach writes nothing yet; run the same command without it to get {output}")


def _prepare(file: Path, tool_name: str, reading: Reading, act_as: str | None) -> Prepared:
    prepared = prepare(file, request("GET", f"/v1/tools/{segment(tool_name)}", Tool, act_as=act_as), reading)
    tell(*(f"{file}: {note}" for note in prepared.notes.values()))
    return prepared


def _prepare_again(file: Path | None, batch: BatchView, reading: Reading, act_as: str | None) -> Prepared | None:
    if not file:
        return None
    prepared = _prepare(file, batch.tool_name, reading, act_as)
    if not (batch.request_id or "").startswith(prepared.request_id()):
        raise CommandError(
            f"{file} does not give the rows of batch {batch.batch_id}; "
            "pass the file as it was then, with the same --map, --decimal and --trim"
        )
    return prepared


def _print_detached(batch: BatchView, as_json: bool) -> None:
    if as_json:
        print_json(batch)
    else:
        print(batch.batch_id)


def _finish(
    batch: BatchView | None,
    prepared: Prepared | None,
    outcomes: Outcomes,
    output: Path | None,
    as_json: bool,
    *,
    ran_before: bool = False,
) -> None:
    """Write the rows, say how they went, and exit with 1 unless every one succeeded."""
    if output:
        with replacing(output) as file:
            tally = write_output(file, format_of(output), prepared, outcomes)
    else:
        screen_format = "json" if as_json else format_of(prepared.path) if prepared else "jsonl"
        tally = write_output(sys.stdout.buffer, screen_format, prepared, outcomes)
        sys.stdout.flush()
    tell(*tally.error_lines(), f"{tally}; written to {output}" if output else str(tally))
    if batch:
        tell_next_steps(batch, prepared.tool if prepared else None, tally)
    if as_json and output:
        print_summary(batch, tally, output, ran_before)
    if not tally.all_succeeded:
        sys.exit(1)
