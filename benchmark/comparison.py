"""Turns the rounds' measurements into ratios and verdicts."""

from dataclasses import dataclass

from benchmark.rows import ROWS, FasterPeer, OwnWorkload, Row
from benchmark.trials import OURS, Results, TrialName


@dataclass(frozen=True)
class Target:
    ratio: float
    met: bool


@dataclass(frozen=True)
class Comparison:
    """Medians over the rounds. Only `ours` is known when there is no baseline, or it was not run."""

    ours: float
    baseline_name: str | None = None
    baseline: float | None = None
    ratio: float | None = None
    first: Target | None = None
    goal: Target | None = None


def compare(row_name: str, results: Results) -> Comparison:
    row = ROWS[row_name]

    def figure(trial: TrialName) -> float:
        return row.metric.median(results[trial])

    ours = figure(TrialName(OURS, row_name))
    figures = {name: figure(trial) for name, trial in _baseline_trials(row).items() if trial in results}
    if not figures:
        return Comparison(ours)
    fastest = (min if row.metric.lower_is_better else max)(figures, key=figures.__getitem__)
    ratio = ours / figures[fastest]
    good_enough = row.good_enough is not None and row.metric.reaches(ours, row.good_enough)
    first, goal = (
        None if target is None else Target(target, good_enough or row.metric.reaches(ratio, target))
        for target in (row.first, row.goal)
    )
    return Comparison(ours, fastest, figures[fastest], ratio, first, goal)


def _baseline_trials(row: Row) -> dict[str, TrialName]:
    match row.baseline:
        case FasterPeer(peers, load=load):
            return {peer: TrialName(peer, load) for peer in peers}
        case OwnWorkload(name, label):
            return {label: TrialName(OURS, name)}
        case None:
            return {}
