"""Showing how far a batch is: a bar at a terminal, and now and then a line in a log."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from agent_reach.wire import BatchView
from reach_cli.batch.report import ended_items, tell

LOG_EVERY_SECONDS = 10
RATE_SAMPLES = 60


class Pace:
    """The recent rate, which leaves out what was done before watching began."""

    def __init__(self) -> None:
        self._samples: deque[tuple[float, int]] = deque(maxlen=RATE_SAMPLES)

    def describe(self, batch: BatchView, now: float) -> str:
        ended = ended_items(batch)
        self._samples.append((now, ended))
        since, ended_then = self._samples[0]
        parts = [f"{ended:,}/{batch.total:,}", f"{batch.failed:,} failed"]
        if batch.paused:
            parts.append("paused until the tool is back")
        elif ended > ended_then:
            rate = (ended - ended_then) / (now - since)
            parts += [f"{rate:,.1f} rows/s", f"{timedelta(seconds=round((batch.total - ended) / rate))} left"]
        return ", ".join(parts)


@contextmanager
def showing_progress(first: BatchView) -> Iterator[Callable[[BatchView], None]]:
    console = Console(stderr=True)
    bar = Progress(
        BarColumn(), TextColumn("{task.description}"), console=console, transient=True, redirect_stdout=False
    )
    pace = Pace()
    logged_at, was_paused = time.monotonic(), False
    task = bar.add_task(pace.describe(first, logged_at), total=first.total, completed=ended_items(first))

    def draw(batch: BatchView) -> None:
        bar.update(task, completed=ended_items(batch), description=pace.describe(batch, time.monotonic()))

    def log(batch: BatchView) -> None:
        nonlocal logged_at, was_paused
        now = time.monotonic()
        line = pace.describe(batch, now)
        if now - logged_at >= LOG_EVERY_SECONDS or batch.paused != was_paused:
            logged_at, was_paused = now, batch.paused
            tell(line)

    if console.is_terminal:
        with bar:
            yield draw
    else:
        yield log
