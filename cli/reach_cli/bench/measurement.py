"""How long to measure, and what comes of it."""

import gc
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass(frozen=True)
class Plan:
    seconds: float = 5.0
    warm_up_seconds: float = 1.0
    cpu_seconds: Callable[[], Mapping[str, float]] = dict
    """Gives the CPU time used so far by each process of interest, by name."""


@dataclass(frozen=True)
class Measurement:
    calls: int
    calls_per_second: float
    cpu_us_per_call: dict[str, float]
    p50_ms: float | None = None
    p99_ms: float | None = None
    """The percentiles are None for batch items and deliveries, which are not timed one by one."""


class Stopwatch:
    """Counts elapsed time and CPU time from the moment it is made."""

    def __init__(self, plan: Plan) -> None:
        self._cpu_seconds = plan.cpu_seconds
        self._cpu_at_start = plan.cpu_seconds()
        self._started = time.perf_counter()

    def elapsed(self) -> float:
        return time.perf_counter() - self._started

    def stop(self, calls: int) -> Measurement:
        calls_per_second = calls / self.elapsed()
        cpu_us_per_call = {
            name: (seconds - self._cpu_at_start.get(name, 0.0)) * 1e6 / calls
            for name, seconds in self._cpu_seconds().items()
        }
        return Measurement(calls, calls_per_second, cpu_us_per_call)


@contextmanager
def old_objects_frozen() -> Iterator[None]:
    """Keep the collector from walking this process's modules and clients, a pause that would count as latency."""
    gc.collect()
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
