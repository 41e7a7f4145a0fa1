"""Turns the rounds' measurements into ratios and verdicts."""

from dataclasses import dataclass
from statistics import median

from benchmark.rows import ROWS, FasterPeer, OwnWorkload, Row
from benchmark.trials import OURS, PEERS, Results, TrialName, peer_trial_name


@dataclass(frozen=True)
class Target:
    ratio: float
    met: bool


@dataclass(frozen=True)
class Comparison:
    """Medians over the rounds. Only `ours` is known when the baseline was not run."""

    ours: float
    baseline_name: str | None = None
    baseline: float | None = None
    ratio: float | None = None
    first: Target | None = None
    goal: Target | None = None


def compare(row_name: str, results: Results) -> Comparison:
    row = ROWS[row_name]

    def figure(trial: TrialName) -> float:
        return median(map(row.metric.read, results[trial]))

    ours = figure(TrialName(OURS, row_name))
    figures = {name: figure(trial) for name, trial in _baseline_trials(row).items() if trial in results}
    if not figures:
        return Comparison(ours)
    fastest = (min if row.metric.lower_is_better else max)(figures, key=figures.__getitem__)
    ratio = ours / figures[fastest]
    first, goal = (
        None if target is None else Target(target, row.metric.reaches(ratio, target))
        for target in (row.first, row.goal)
    )
    return Comparison(ours, fastest, figures[fastest], ratio, first, goal)


def _baseline_trials(row: Row) -> dict[str, TrialName]:
    match row.baseline:
        case FasterPeer(in_flight):
            return {peer: peer_trial_name(peer, in_flight) for peer in PEERS}
        case OwnWorkload(name):
            return {"bare socket": TrialName(OURS, name)}
