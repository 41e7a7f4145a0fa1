"""NATS JetStream: one server with file storage, and a new stream for each trial."""

import os
import subprocess
import sys
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import IO

import msgspec
import nats
from nats.js.api import StorageType

from benchmark.peers import PeerLoad, nats_subscriber
from benchmark.peers.nats_subscriber import STREAM
from benchmark.peers.python_program import python_program
from reach_cli.bench.closed_loop import DRAIN_SECONDS
from reach_cli.bench.event_load import run_event_load
from reach_cli.bench.http_server import HttpServer
from reach_cli.bench.measurement import Measurement, Plan
from reach_cli.bench.payloads import Payload
from reach_cli.embedded.cache import cache_folder, fill_once, report_progress
from reach_cli.embedded.endpoint import HOST
from reach_cli.embedded.server import Command

VERSION = "2.15.3"  # the last that builds with Go 1.26


class NatsServer(HttpServer):
    name = "NATS"
    port_ranges = (range(20000, 21000), range(21000, 22000))  # monitoring, clients
    ready_path = "/healthz"

    def __init__(self, folder: Path, sync_always: bool) -> None:
        super().__init__(folder)
        self._sync = {"sync_interval": "always"} if sync_always else {}

    @property
    def client_url(self) -> str:
        return f"nats://{HOST}:{self.endpoint.ports[1]}"

    def _prepare(self, lock: IO[bytes]) -> Command:
        binary = fill_once(cache_folder() / f"nats-{VERSION}", _go_install) / "nats-server"
        monitoring, clients = self._choose_endpoint().ports
        settings = {
            "listen": f"{HOST}:{clients}",
            "http": f"{HOST}:{monitoring}",
            "jetstream": {"store_dir": str(self.folder), **self._sync},
        }
        config = self.folder / "nats.json"
        config.write_bytes(msgspec.json.format(msgspec.json.encode(settings)))
        return [binary, "--config", config]


@asynccontextmanager
async def nats_peer(folder: Path, tool_url: str, *, sync_always: bool) -> AsyncIterator[PeerLoad]:
    """With `sync_always` a publication is confirmed once it is on disk, as ours is. By default it is before."""
    with NatsServer(folder, sync_always) as server:
        yield partial(_load, server.client_url)


async def _load(url: str, subscriptions: int, plan: Plan) -> Measurement:
    async with await nats.connect(url) as client:
        jetstream = client.jetstream(timeout=DRAIN_SECONDS)

        def publish(key: str, payload: Payload) -> Awaitable[object]:
            return jetstream.publish(f"{STREAM}.{key}", msgspec.json.encode(payload))

        await jetstream.add_stream(name=STREAM, subjects=[f"{STREAM}.*"], storage=StorageType.FILE)
        try:
            command = python_program(nats_subscriber.__name__)
            return await run_event_load(publish, command, {"url": url}, subscriptions, plan)
        finally:
            await jetstream.delete_stream(STREAM)


def _go_install(folder: Path) -> None:
    package = f"github.com/nats-io/nats-server/v2@v{VERSION}"
    report_progress(f"Building {package} into {folder.parent}")
    environment = os.environ | {"GOBIN": str(folder), "CGO_ENABLED": "0"}
    subprocess.run(["go", "install", package], check=True, env=environment, stdout=sys.stderr)
