"""The benchmark's command line."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import uvloop
from cyclopts import App, Parameter
from cyclopts.types import PositiveFloat, PositiveInt

from benchmark.comparison import compare
from benchmark.machine import describe_machine
from benchmark.report import Report
from benchmark.rows import ROWS
from benchmark.trials import run_rounds
from reach_cli.bench.errors import BenchmarkError
from reach_cli.bench.measurement import Plan
from reach_cli.embedded import EmbeddedError

RowName = Literal[*ROWS]

app = App(name="python -m benchmark", version_flags=())


@app.default
def run(
    *,
    rounds: PositiveInt = 3,
    seconds: PositiveFloat = 3.0,
    only: Annotated[tuple[RowName, ...], Parameter(negative=(), show_default=False)] = tuple(ROWS),
    peers: bool = True,
    json: Path | None = None,
) -> None:
    """Measure Agent-Reach beside Restate, Taskiq and NATS, and print the comparison as Markdown.

    Parameters
    ----------
    rounds
        How often each load is run. The figures are medians.
    seconds
        How long each load is measured for, after its warm-up.
    only
        Run this row, and what it is compared with. May be repeated.
    peers
        Run the peers too. Restate is installed with npm, and NATS is built with Go.
    json
        Also write every round's figures to this file.
    """
    try:
        results = uvloop.run(run_rounds(only, peers, rounds, Plan(seconds)))
    except (BenchmarkError, EmbeddedError) as error:
        sys.exit(f"\n{error}")
    report = Report(describe_machine(), rounds, seconds, {name: compare(name, results) for name in only}, results)
    print(report.to_markdown())
    if json:
        json.write_bytes(report.to_json())


if __name__ == "__main__":
    app()
