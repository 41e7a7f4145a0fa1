"""`reach demo`."""

import os
import signal
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rich.console import Console

from agent_reach import AgentConnection
from agent_reach.api import Api
from reach_cli.local import LocalBroker

_DOWNLOAD_SETTINGS = ("REACH_CACHE_DIR", "REACH_MAVEN_URL", "REACH_CONDA_CHANNEL", "REACH_REDIS_SERVER")


def demo() -> None:
    """Start a throwaway broker and sample tools, and tour the product."""
    from reach_cli.dev import all_roles, embedded_stores
    from reach_cli.wiring import run

    async def main() -> None:
        async with all_roles(settings, listener, local) as roles:
            roles.announce()
            await _tour(local)

    # Settings meant for a real broker must not send the demo's data there.
    for name in [name for name in os.environ if name.startswith("REACH_") and name not in _DOWNLOAD_SETTINGS]:
        del os.environ[name]
    os.environ |= {"REACH_CALLBACK_HOSTS": "127.0.0.1", "REACH_LOG_LEVEL": "error"}
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with TemporaryDirectory(prefix="reach-demo-") as folder, embedded_stores(Path(folder), port=0) as stores:
        settings, listener, local = stores
        run(main())


async def _tour(local: LocalBroker) -> None:
    from reach_cli.demo.tools import SampleTools
    from reach_cli.demo.tour import STOPS, Stage

    console, tools = Console(markup=False, highlight=False, soft_wrap=True), SampleTools()
    async with tools.serving(), Api(local.url, local.operator_key) as operator:
        await operator.request("POST", "/v1/admin/apply", dict[str, Any], json={"manifest": tools.manifest()})
        keys = {}
        for name in ("support", "desk"):
            asked = {"role": "agent", "name": name}
            keys[name] = (await operator.request("POST", "/v1/admin/keys", dict[str, str], json=asked))["key"]
        async with AgentConnection("support", local.url, keys["support"]) as agent:
            desk = partial(AgentConnection, "desk", local.url, keys["desk"])
            stage = Stage(agent, tools, await agent.callback_secret(), desk)
            for number, stop in enumerate(STOPS, 1):
                console.print(f"\n{number}. {stop.__doc__}", style="bold")
                async for line in stop(stage):
                    console.print(f"   {line}")
    console.print("\nNext: `reach init` writes a reach.yaml for your own tools, and `reach dev -f reach.yaml` runs it.")
