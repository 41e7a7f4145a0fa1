"""Programs from conda-forge, each in a prefix of its own in the cache."""

import asyncio
import hashlib
import os
import platform
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from reach_cli.embedded.cache import cache_folder, fill_once, report_progress
from reach_cli.embedded.errors import EmbeddedError


def install(spec: str) -> Path:
    """Install a match spec such as `valkey-server 9.*`, unless it is there already, and return its prefix."""
    package = re.split(r"[^\w-]", spec)[0]
    digest = hashlib.sha256(f"{spec} {sys.platform} {platform.machine()}".encode()).hexdigest()
    prefix = cache_folder() / "conda" / f"{package}-{digest[:8]}"

    def fill(draft: Path) -> None:
        # The caller's thread may be running an event loop already, so ours gets another thread.
        with closing(asyncio.new_event_loop()) as loop, ThreadPoolExecutor(1) as thread:
            task = loop.create_task(_solve_and_link(spec, draft, prefix))
            try:
                thread.submit(loop.run_until_complete, task).result()
            finally:
                loop.call_soon_threadsafe(task.cancel)  # Ctrl-C must not wait for the download

    return fill_once(prefix, fill)


async def _solve_and_link(spec: str, draft: Path, prefix: Path) -> None:
    import rattler

    report_progress(f"Installing {spec} into {prefix}")
    try:
        records = await rattler.solve(
            [os.environ.get("REACH_CONDA_CHANNEL") or "conda-forge"],
            [spec],
            gateway=rattler.Gateway(cache_dir=prefix.with_name(".index")),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        report_progress(f"  {len(records)} packages, {sum(record.size or 0 for record in records) / 1e6:.0f} MB")
        await rattler.install(
            records,
            draft,
            cache_dir=prefix.with_name(".packages"),
            alternative_target_prefix=prefix,  # the path that packages write into their own files
            execute_link_scripts=False,
        )
    except Exception as error:  # rattler's errors share no base class
        raise EmbeddedError(
            f"Cannot install {spec}: {str(error).strip()}\nCheck the network, or set REACH_CONDA_CHANNEL to a mirror."
        ) from error
