"""How a peer's Python process is started."""

import sys
from pathlib import Path

from reach_cli.embedded.server import Command

PROJECT_ROOT = Path(__file__).parents[2]


def python_program(module: str, *arguments: str, **environment: str) -> Command:
    """The command that runs `module` where it can import this package, from any folder."""
    variables = [f"{name}={value}" for name, value in environment.items()]
    return ["env", f"PYTHONPATH={PROJECT_ROOT}", *variables, sys.executable, "-m", module, *arguments]
