"""What each workload is compared with, and the ratios that it should reach."""

from collections.abc import Iterable
from dataclasses import dataclass
from statistics import median

from reach_cli.bench.fleet import AGENT_COUNT
from reach_cli.bench.invocations import ENVELOPES_PER_CALL
from reach_cli.bench.measurement import Measurement


@dataclass(frozen=True)
class Metric:
    field: str
    template: str
    lower_is_better: bool = False
    scale: float = 1

    def median(self, rounds: Iterable[Measurement]) -> float:
        return self.scale * median(getattr(measurement, self.field) for measurement in rounds)

    def reaches(self, figure: float, target: float) -> bool:
        return figure <= target if self.lower_is_better else figure >= target


CALLS = Metric("calls_per_second", "{:,.0f} calls/s")
DELIVERIES = Metric("calls_per_second", "{:,.0f} deliveries/s")
ENVELOPES = Metric("calls_per_second", "{:,.0f} envelopes/s", scale=ENVELOPES_PER_CALL)
P50 = Metric("p50_ms", "{:.2f} ms p50", lower_is_better=True)
P99 = Metric("p99_ms", "{:.2f} ms p99", lower_is_better=True)


@dataclass(frozen=True)
class FasterPeer:
    peers: tuple[str, ...]
    size: int
    load: str
    for_scale: tuple[str, ...] = ()
    """Peers that are run and listed, but promise less, and so set no target."""


@dataclass(frozen=True)
class OwnWorkload:
    name: str
    label: str


@dataclass(frozen=True)
class Row:
    metric: Metric
    baseline: FasterPeer | OwnWorkload | None = None
    first: float | None = None
    goal: float | None = None
    good_enough: float | None = None
    """A figure that meets the targets whatever the ratio."""
    also: tuple[Metric, ...] = ()


def _durable_peer(in_flight: int) -> FasterPeer:
    return FasterPeer(("Restate", "Taskiq"), in_flight, f"{in_flight} in flight")


def _event_peer(subscriptions: int) -> FasterPeer:
    return FasterPeer(("NATS",), subscriptions, f"events-{subscriptions}", for_scale=("NATS with default sync",))


# The keys are those of WORKLOADS.
ROWS = {
    "read": Row(CALLS, _durable_peer(AGENT_COUNT), first=1, goal=2.5),
    "write": Row(CALLS, _durable_peer(AGENT_COUNT), first=1.5, goal=3),
    "submit": Row(CALLS, _durable_peer(AGENT_COUNT), first=1, goal=2),
    "batch": Row(CALLS, _durable_peer(AGENT_COUNT), first=1.5, goal=4),
    "one-write": Row(P50, _durable_peer(1), first=1, goal=0.5),
    "one-read": Row(P50, _durable_peer(1), first=1.5, goal=0.9),
    "sdk-read": Row(CALLS, OwnWorkload("read", "bare socket"), first=0.75),
    "sdk-write": Row(CALLS, OwnWorkload("write", "bare socket"), first=0.75),
    "beside-batch": Row(P99, OwnWorkload("one-read", "idle"), first=3, good_enough=25),
    "events-1": Row(DELIVERIES, _event_peer(1), first=1, goal=2),
    "events-10": Row(DELIVERIES, _event_peer(10), first=0.5, goal=2),
    "agents-read": Row(CALLS, also=(ENVELOPES, P50, P99)),
    "agents-write": Row(CALLS, also=(ENVELOPES, P50, P99)),
    "agents-one-read": Row(P50, also=(P99,)),
    "agents-one-write": Row(P50, also=(P99,)),
}
