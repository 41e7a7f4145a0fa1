"""An HTTP tool that takes next to no time, so that a load measures what stands in front of it."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from reach_cli.bench import echo_server
from reach_cli.bench.errors import BenchmarkError


@contextmanager
def echo_tool() -> Iterator[str]:
    """Run the tool in a process of its own, on loopback, and yield its URL."""
    command = [sys.executable, "-m", echo_server.__name__]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        assert process.stdout is not None
        url = process.stdout.readline().strip()
        if not url:
            raise BenchmarkError("The echo tool did not start.")
        yield url
