"""Finds a Java that can run Kafka."""

import re
import shutil
import subprocess
from pathlib import Path

from reach_cli.embedded import conda

OLDEST_VERSION = 17
CONDA_SPEC = "openjdk 25.*"


def find_or_install_java() -> Path:
    on_path = shutil.which("java")
    if on_path and _major_version(on_path) >= OLDEST_VERSION:
        return Path(on_path).absolute()
    return conda.install(CONDA_SPEC) / "lib" / "jvm" / "bin" / "java"


def _major_version(java: str) -> int:
    """Zero for a `java` that names no version, such as the placeholder that macOS ships."""
    banner = subprocess.run([java, "-version"], capture_output=True, check=False).stderr
    found = re.search(rb'version "(\d+)', banner)
    return int(found[1]) if found else 0
