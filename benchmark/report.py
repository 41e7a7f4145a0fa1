"""The outcome of a run, as Markdown and as JSON."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import median

import msgspec

from benchmark.comparison import Comparison, Target
from benchmark.rows import ROWS
from benchmark.trials import OURS, Results, TrialName
from reach_cli.bench.measurement import Measurement
from reach_cli.bench.payloads import PAYLOAD_BYTES
from reach_cli.bench.workloads import WORKLOADS

COMPARISON_HEADINGS = ("Workload", "Agent-Reach", "Compared with", "Its figure", "Ratio", "First target", "Goal")
TRIAL_HEADINGS = ("System", "Load", "Per second", "Range", "p50 ms", "p99 ms", "CPU µs for each")


@dataclass(frozen=True)
class Report:
    machine: dict[str, str]
    rounds: int
    seconds: float
    comparisons: dict[str, Comparison]
    results: Results

    def to_json(self) -> bytes:
        trials = [{**name._asdict(), "rounds": measurements} for name, measurements in self.results.items()]
        document = {
            "machine": self.machine,
            "rounds": self.rounds,
            "seconds": self.seconds,
            "comparisons": self.comparisons,
            "trials": trials,
        }
        return msgspec.json.format(msgspec.json.encode(document)) + b"\n"

    def to_markdown(self) -> str:
        method = f"median of {self.rounds} x {self.seconds:g} s, {PAYLOAD_BYTES}-byte messages, all on this machine"
        sections = (
            _table(COMPARISON_HEADINGS, (_comparison_cells(*item, self.results) for item in self.comparisons.items())),
            _table(TRIAL_HEADINGS, (_trial_cells(*item) for item in self.results.items())),
            "\n".join(f"- {label}: {text}" for label, text in {"Method": method, **self.machine}.items()),
        )
        return "\n\n".join(sections)


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (headings, ["---"] * len(headings), *rows))


def _comparison_cells(row_name: str, comparison: Comparison, results: Results) -> Sequence[str]:
    row = ROWS[row_name]
    metric = row.metric
    rounds = results[TrialName(OURS, row_name)]
    alternative = _format(f" or {metric.template}", row.good_enough)

    def verdict(target: Target | None) -> str:
        if target is None:
            return ""
        outcome = "met" if target.met else "missed"
        return f"{'≤' if metric.lower_is_better else '≥'} {target.ratio:g}x{alternative}: {outcome}"

    return (
        WORKLOADS[row_name].title,
        ", ".join(each.template.format(each.median(rounds)) for each in (metric, *row.also)),
        comparison.baseline_name or "",
        _format(metric.template, comparison.baseline),
        _format("{:.2f}x", comparison.ratio),
        verdict(comparison.first),
        verdict(comparison.goal),
    )


def _trial_cells(name: TrialName, rounds: Sequence[Measurement]) -> Sequence[str]:
    rates = [measurement.calls_per_second for measurement in rounds]
    cpu_us = {
        program: round(median(measurement.cpu_us_per_call.get(program, 0) for measurement in rounds))
        for program in rounds[0].cpu_us_per_call
    }
    busiest_first = sorted(cpu_us, key=cpu_us.__getitem__, reverse=True)
    return (
        *name,
        f"{median(rates):,.0f}",
        f"{min(rates):,.0f} to {max(rates):,.0f}",
        _median_ms([measurement.p50_ms for measurement in rounds]),
        _median_ms([measurement.p99_ms for measurement in rounds]),
        ", ".join(f"{program} {cpu_us[program]:,}" for program in busiest_first if cpu_us[program] > 0),
    )


def _median_ms(values: Sequence[float | None]) -> str:
    return "" if None in values else f"{median(values):.2f}"


def _format(template: str, value: float | None) -> str:
    return "" if value is None else template.format(value)
