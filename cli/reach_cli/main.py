"""The command tree, and the one place where failures become messages and exit codes."""

import os
import sys
from importlib.metadata import version

from cyclopts import App

from agent_reach.errors import ReachError
from reach_cli.errors import CommandError

COMMANDS = {
    "demo": ("demo:demo", "Tour the product on a throwaway broker."),
    "init": ("init:init", "Write a starter reach.yaml; on your own Kafka and Redis, make the first operator key."),
    "dev": ("serve:dev", "Run every role, with embedded Kafka and Redis."),
    "edge": ("serve:edge", "Run an edge node."),
    "streams": ("serve:streams", "Run the stream processors."),
    "env": ("env:env", "Print the settings that join a running `reach dev`."),
    "apply": ("apply:apply", "Apply a file of tools and agents."),
    "tool": ("tool:app", "List, show and remove tools."),
    "agent": ("agent:app", "List agents, issue their keys and revoke them."),
    "key": ("key:app", "List, issue and revoke API keys."),
    "call": ("call:call", "Call a tool."),
    "calls": ("calls:app", "List, show, cancel and annotate calls."),
    "batch": ("batch:app", "Run a tool over the rows of a file."),
    "event": ("event:app", "Publish events, and watch them."),
    "subscription": ("subscription:app", "List, replay and remove subscriptions."),
    "dlq": ("dlq:app", "List and redrive callbacks and events that were never delivered."),
    "doctor": ("doctor:doctor", "Check the broker and what it stands on."),
    "bench": ("bench:bench", "Measure throughput and latency on this machine."),
}

app = App(name="reach", help="A broker between AI agents and their tools.", version=lambda: version("agent-reach"))
for name, (target, summary) in COMMANDS.items():
    app.command(f"reach_cli.commands.{target}", name=name, help=summary)


def main() -> None:
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]  # what we print is JSON, or names from it
    try:
        app()
    except (CommandError, ReachError) as error:
        sys.exit(f"error: {error}")
    except ModuleNotFoundError as error:
        sys.exit(f'error: this command needs the server extra ({error}); in the checkout, run pip install ".[server]"')
    except BrokenPipeError:
        # The reader of our output has left, as `head` does. Python would fail again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
