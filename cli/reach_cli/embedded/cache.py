"""The user's download cache. An entry is either absent or complete."""

import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from reach_cli.embedded.errors import explain_os_errors


def cache_folder() -> Path:
    return Path(os.environ.get("REACH_CACHE_DIR") or user_cache_path("agent-reach")).expanduser().absolute()


def fill_once(entry: Path, fill: Callable[[Path], None]) -> Path:
    """Return the folder `entry`. If it is missing, one process has `fill` build it under another name."""
    if entry.exists():
        return entry
    with explain_os_errors(f"Cannot write {entry}", "Set REACH_CACHE_DIR to a writable folder with free space."):
        entry.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(entry.with_name(f"{entry.name}.lock")):
            if not entry.exists():
                draft = entry.with_name(f"{entry.name}.partial")
                shutil.rmtree(draft, ignore_errors=True)  # what an interrupted attempt left
                draft.mkdir()
                fill(draft)
                draft.rename(entry)
    return entry


def report_progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
