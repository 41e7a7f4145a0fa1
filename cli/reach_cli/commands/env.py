"""`reach env`."""

import shlex

from reach_cli.local import require_local_broker
from reach_cli.output import AsJson, print_json


def env(*, as_json: AsJson = False) -> None:
    """Print the settings with which more roles, or your own Kafka consumer, join a running `reach dev`.

    They hold its passwords. To use them: set -a; eval "$(reach env)"; set +a
    """
    settings = require_local_broker().env
    if as_json:
        print_json(settings)
    else:
        print("\n".join(f"{name}={shlex.quote(value)}" for name, value in settings.items()))
