"""What the figures were measured on."""

import platform
from importlib.metadata import version

import cpuinfo
import psutil

from benchmark.peers import nats_peer, restate_peer


def describe_machine() -> dict[str, str]:
    processor = cpuinfo.get_cpu_info().get("brand_raw", platform.machine())
    memory_gib = psutil.virtual_memory().total / 2**30
    versions = {
        "Agent-Reach": version("agent-reach"),
        "Restate": restate_peer.VERSION,
        "Taskiq": version("taskiq"),
        "NATS": nats_peer.VERSION,
        "nats-py": version("nats-py"),
    }
    return {
        "Hardware": f"{processor}, {psutil.cpu_count()} logical cores, {memory_gib:.0f} GiB",
        "System": f"{platform.system()} {platform.release()}, Python {platform.python_version()}",
        "Versions": ", ".join(map(" ".join, versions.items())),
    }
