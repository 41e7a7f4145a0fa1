"""Who used the processor."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

import psutil

BUSY_MODES = {"user", "nice", "system", "irq", "softirq", "steal"}
QUIET_CORES = 0.15
QUIET_SAMPLE_SECONDS = 0.25
SETTLE_SAMPLES = 12


def own_children() -> set[psutil.Process]:
    return set(psutil.Process().children())


def cpu_seconds(roots: Iterable[psutil.Process]) -> dict[str, float]:
    """CPU time so far of `roots` with their descendants, by program; of the load generator; and of all else."""
    seconds = {**_tree_seconds(roots), "load generator": time.process_time()}
    busy = sum(spent for mode, spent in psutil.cpu_times()._asdict().items() if mode in BUSY_MODES)
    # A large share here means that something else was running, and the figure is too low.
    return seconds | {"rest of the machine": busy - sum(seconds.values())}


async def settle() -> None:
    """Wait a little for compactions and backlogs, so that one system's leftovers do not slow the next."""
    children = own_children()
    for _ in range(SETTLE_SAMPLES):
        before = _tree_seconds(children).total()
        await asyncio.sleep(QUIET_SAMPLE_SECONDS)
        if _tree_seconds(children).total() - before < QUIET_CORES * QUIET_SAMPLE_SECONDS:
            return


def _tree_seconds(roots: Iterable[psutil.Process]) -> Counter[str]:
    seconds: Counter[str] = Counter()
    for root in roots:
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                times = process.cpu_times()
                seconds[_program(process)] += times.user + times.system
    return seconds


def _program(process: psutil.Process) -> str:
    """A Python process goes by the module that it runs, and a worker that it spawned by the same name."""
    match process.cmdline():
        case [_, "-m", module, *_]:
            return module.rpartition(".")[2]
        case [_, *arguments] if any("multiprocessing" in argument for argument in arguments):
            return _program(process.parent())
        case _:
            return process.name()
