"""What each workload is compared with, and the ratios that it should reach."""

from dataclasses import dataclass

from reach_cli.bench.fleet import AGENT_COUNT
from reach_cli.bench.measurement import Measurement


@dataclass(frozen=True)
class Metric:
    field: str
    template: str
    lower_is_better: bool = False

    def read(self, measurement: Measurement) -> float:
        return getattr(measurement, self.field)

    def reaches(self, ratio: float, target: float) -> bool:
        return ratio <= target if self.lower_is_better else ratio >= target


CALLS = Metric("calls_per_second", "{:,.0f} calls/s")
P50 = Metric("p50_ms", "{:.2f} ms p50", lower_is_better=True)


@dataclass(frozen=True)
class FasterPeer:
    in_flight: int


@dataclass(frozen=True)
class OwnWorkload:
    name: str


@dataclass(frozen=True)
class Row:
    metric: Metric
    baseline: FasterPeer | OwnWorkload
    first: float
    goal: float | None = None


# The keys are those of WORKLOADS.
ROWS = {
    "read": Row(CALLS, FasterPeer(AGENT_COUNT), first=1, goal=2.5),
    "write": Row(CALLS, FasterPeer(AGENT_COUNT), first=1.5, goal=3),
    "submit": Row(CALLS, FasterPeer(AGENT_COUNT), first=1, goal=2),
    "batch": Row(CALLS, FasterPeer(AGENT_COUNT), first=1.5, goal=4),
    "one-write": Row(P50, FasterPeer(1), first=1, goal=0.5),
    "one-read": Row(P50, FasterPeer(1), first=1.5, goal=0.9),
    "sdk-read": Row(CALLS, OwnWorkload("read"), first=0.75),
    "sdk-write": Row(CALLS, OwnWorkload("write"), first=0.75),
}
