"""The load generator: each caller sends its next call as soon as its last is answered."""

import asyncio
import statistics
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from reach_cli.bench.errors import BenchmarkError
from reach_cli.bench.measurement import Measurement, Plan, Stopwatch, old_objects_frozen
from reach_cli.bench.payloads import Payload, unique_payloads

DRAIN_SECONDS = 30

Caller = Callable[[Payload], Awaitable[object]]
"""Sends a payload to the echo tool, through the system under test, and returns the tool's answer."""


async def run_closed_loop(callers: Sequence[Caller], plan: Plan, count: Callable[[], int] | None = None) -> Measurement:
    """Keep one call in flight per caller. Any call that fails, hangs or comes back changed raises BenchmarkError.

    The rate is that of answered calls, or else that at which `count` grows.
    """
    payloads = unique_payloads()
    latencies: list[float] = []
    count = count or latencies.__len__
    running = True

    async def keep_calling(call: Caller) -> None:
        while running:
            payload = next(payloads)
            sent = time.perf_counter()
            answer = await call(payload)
            latencies.append(time.perf_counter() - sent)
            if answer != payload:
                raise BenchmarkError(f"Sent {payload}, but the answer was {answer}.")

    try:
        with old_objects_frozen():
            async with asyncio.timeout(None) as drain, asyncio.TaskGroup() as workers:
                for call in callers:
                    workers.create_task(keep_calling(call))
                await asyncio.sleep(plan.warm_up_seconds)
                latencies.clear()
                stopwatch, counted_before = Stopwatch(plan), count()
                await asyncio.sleep(plan.seconds)
                running = False
                measurement = _summarise(stopwatch, count() - counted_before, latencies)
                # Calls still in flight are not counted, but they are checked: a lost one must not go unnoticed.
                drain.reschedule(asyncio.get_running_loop().time() + DRAIN_SECONDS)
    except ExceptionGroup as failures:
        first = failures.exceptions[0]
        raise BenchmarkError(f"The load failed with {type(first).__name__}: {first}") from first
    except TimeoutError:
        raise BenchmarkError(f"A call was still unanswered {DRAIN_SECONDS} s after the load ended.") from None
    return measurement


def _summarise(stopwatch: Stopwatch, counted: int, latencies: Sequence[float]) -> Measurement:
    if len(latencies) < 2 or not counted:
        raise BenchmarkError(f"Too few calls were answered in {stopwatch.elapsed():.1f} s to give a figure.")
    measurement = stopwatch.stop(counted)
    percentiles = statistics.quantiles(latencies, n=100, method="inclusive")
    return replace(measurement, p50_ms=percentiles[49] * 1e3, p99_ms=percentiles[98] * 1e3)
