"""`reach dev`, `reach edge` and `reach streams`."""

import asyncio
import signal
import socket
import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from agent_reach.api import Api
from reach_cli.local import data_dir
from reach_cli.manifest import apply_manifest, read_manifest

Port = Annotated[int | None, Parameter(help="The port to listen on; 7443 unless REACH_PORT is set.")]
KAFKA_PATIENCE_SECONDS = 3


def dev(*, port: Port = None, file: Annotated[Path | None, Parameter(name=["--file", "-f"])] = None) -> None:
    """Run every role, with embedded Kafka and Redis. The data stays in REACH_DATA_DIR, by default .reach.

    Parameters
    ----------
    file
        Tools and agents to apply before reporting ready.
    """
    from reach_cli.dev import all_roles, embedded_stores
    from reach_cli.wiring import first_signal, run

    async def serve() -> None:
        async with all_roles(settings, listener, local) as roles:
            if manifest:
                async with Api(local.url, local.operator_key) as api:
                    await apply_manifest(api, manifest)
            signalled = first_signal()
            roles.announce()
            print(f"Agent-Reach is ready at {local.url}", flush=True)
            await signalled
            print("Draining; press Ctrl-C again to stop at once", file=sys.stderr)

    manifest = read_manifest(file) if file else None
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with embedded_stores(data_dir(), port) as (settings, listener, local):
        run(serve())


def edge(*, port: Port = None) -> None:
    """Run an edge node against the Kafka and Redis that the REACH_ settings name."""
    _run_role("edge", port, listens=True)


def streams(
    *, port: Annotated[int | None, Parameter(help="Serve /healthz, /readyz and /metrics here.")] = None
) -> None:
    """Run the stream processors against the Kafka and Redis that the REACH_ settings name."""
    _run_role("streams", port, listens=port is not None)


def _run_role(role: str, port: int | None, listens: bool) -> None:
    from reach_cli.startup import bind, load_settings, prepare_kafka, prepare_redis
    from reach_cli.wiring import first_signal, run, running
    from reach_core.logs import log

    async def serve(listener: socket.socket | None) -> None:
        await prepare_redis(settings)
        kafka = asyncio.create_task(prepare_kafka(settings))
        # Writes, timers and callbacks need no Kafka, so a role does not wait long for it.
        await asyncio.wait([kafka], timeout=KAFKA_PATIENCE_SECONDS)
        if kafka.done():
            kafka.result()
        async with running(settings, (role,), listener) as roles:
            signalled = first_signal()
            roles.announce()
            log.info("ready", role=role, node=roles.edge.node.id, url=settings.listen_url if listener else None)
            await asyncio.wait([kafka, signalled], return_when=asyncio.FIRST_COMPLETED)
            if kafka.done():
                kafka.result()
            await signalled

    settings, listener = load_settings(port=port), None
    if listens:
        bound, listener = bind(settings)
        settings = bound if role == "edge" else bound.model_copy(update={"public_url": load_settings().base_url})
    run(serve(listener))
