"""`reach init`."""

import os
import sys
from importlib.resources import files
from pathlib import Path

from reach_cli.errors import CommandError

STARTER = Path("reach.yaml")


def init(*, new_key: bool = False) -> None:
    """Set up. With REACH_REDIS_URL set: create the topics, and print the first operator key.

    Without it: write a starter reach.yaml for `reach dev`.

    Parameters
    ----------
    new_key
        Issue an operator key although there is one, as when the only one is lost.
    """
    if os.environ.get("REACH_REDIS_URL"):
        _initialise_stores(new_key)
    elif STARTER.exists():
        raise CommandError(f"{STARTER} exists already; to set up your own Kafka and Redis, set their REACH_ settings")
    else:
        STARTER.write_bytes((files("reach_cli") / "starter.yaml").read_bytes())
        print(f"Wrote {STARTER}. Point it at your tools, then run: reach dev -f {STARTER}")


def _initialise_stores(new_key: bool) -> None:
    from reach_cli.startup import load_settings, prepare_kafka, prepare_redis
    from reach_cli.wiring import run, running

    async def initialise() -> None:
        await prepare_redis(settings, wait=False)
        await prepare_kafka(settings, wait=False)
        async with running(settings, (), None) as roles:
            if new_key or all(key.role != "operator" for key in roles.edge.node.registry.current.keys.values()):
                print("The topics exist. This operator key is shown only once:", file=sys.stderr)
                print((await roles.edge.admin.issue_key(None, "operator", "first"))[0])
            else:
                print("The topics and an operator key exist already; --new-key issues another.", file=sys.stderr)

    settings = load_settings(log_level="warning")
    run(initialise())
