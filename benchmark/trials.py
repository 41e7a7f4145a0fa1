"""Starts the systems, and puts them under load one at a time, in rounds."""

import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import psutil

from benchmark import cpu
from benchmark.peers.nats_peer import nats_peer
from benchmark.peers.restate_peer import restate_peer
from benchmark.peers.taskiq_peer import taskiq_peer
from benchmark.rows import ROWS, FasterPeer, OwnWorkload
from reach_cli.bench.echo_tool import echo_tool
from reach_cli.bench.fleet import enrol_fleet
from reach_cli.bench.measurement import Measurement, Plan
from reach_cli.bench.throwaway import throwaway_broker
from reach_cli.bench.workloads import WORKLOADS

OURS = "Agent-Reach"
PEERS = {
    "Restate": restate_peer,
    "Taskiq": taskiq_peer,
    "NATS": partial(nats_peer, sync_always=True),
    "NATS with default sync": partial(nats_peer, sync_always=False),
}


class TrialName(NamedTuple):
    system: str
    load: str


@dataclass(frozen=True)
class Trial:
    name: TrialName
    run: Callable[[Plan], Awaitable[Measurement]]
    processes: set[psutil.Process]


Results = dict[TrialName, list[Measurement]]


async def run_rounds(row_names: Sequence[str], with_peers: bool, rounds: int, plan: Plan) -> Results:
    async with _trials(row_names, with_peers) as trials:
        results: Results = {trial.name: [] for trial in trials}
        standing = cpu.own_children()
        for number in range(1, rounds + 1):
            # Every other round runs backwards, so that a machine whose speed drifts favours no system.
            for trial in trials if number % 2 else reversed(trials):
                await cpu.settle()
                print(f"Round {number} of {rounds}: {', '.join(trial.name)}", end="", file=sys.stderr, flush=True)
                measurement = await trial.run(replace(plan, cpu_seconds=partial(_cpu_seconds, trial, standing)))
                print(f": {measurement.calls_per_second:,.0f} a second", file=sys.stderr)
                results[trial.name].append(measurement)
    return results


def _cpu_seconds(trial: Trial, standing: set[psutil.Process]) -> dict[str, float]:
    """A process that was not there before the rounds, such as a subscriber, belongs to the running trial."""
    return cpu.cpu_seconds(trial.processes | (cpu.own_children() - standing))


@asynccontextmanager
async def _trials(row_names: Sequence[str], with_peers: bool) -> AsyncIterator[list[Trial]]:
    """Start whatever the rows need, baselines included."""
    baselines = [ROWS[name].baseline for name in row_names]
    workloads = {*row_names, *(baseline.name for baseline in baselines if isinstance(baseline, OwnWorkload))}
    peer_loads = [baseline for baseline in dict.fromkeys(baselines) if isinstance(baseline, FasterPeer)]

    async with AsyncExitStack() as stack:
        tool_url = stack.enter_context(echo_tool())
        tool = cpu.own_children()

        agents = await enrol_fleet(stack.enter_context(throwaway_broker()), tool_url)
        trials = [
            Trial(TrialName(OURS, name), partial(workload.run, agents), cpu.own_children())
            for name, workload in WORKLOADS.items()
            if name in workloads
        ]

        if with_peers and peer_loads:
            folder = Path(stack.enter_context(TemporaryDirectory(prefix="reach-peers-")))
            for peer, start in PEERS.items():
                wanted = [each for each in peer_loads if peer in each.peers + each.for_scale]
                if not wanted:
                    continue
                other_systems = cpu.own_children() - tool
                load = await stack.enter_async_context(start(folder / peer, tool_url))
                processes = cpu.own_children() - other_systems
                trials += [Trial(TrialName(peer, each.load), partial(load, each.size), processes) for each in wanted]
        yield trials
