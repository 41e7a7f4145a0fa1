"""Restate: its server in front of a Python handler, called with an idempotency key."""

import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import IO

import msgspec

from benchmark.peers import PeerLoad
from benchmark.peers.python_program import python_program
from reach_cli.bench.closed_loop import run_closed_loop
from reach_cli.bench.http_client import client_builder, send
from reach_cli.bench.http_server import HttpServer
from reach_cli.bench.measurement import Measurement, Plan
from reach_cli.bench.payloads import Payload
from reach_cli.embedded.cache import cache_folder, fill_once, report_progress
from reach_cli.embedded.endpoint import HOST
from reach_cli.embedded.server import Command

VERSION = "1.8.1"
CONFIG = Path(__file__).with_name("restate.toml")


class RestateServer(HttpServer):
    name = "Restate"
    port_ranges = (range(16000, 17000), range(17000, 18000), range(18000, 19000))  # ingress, admin, between nodes
    ready_path = "/restate/health"

    @property
    def admin_url(self) -> str:
        return f"http://{HOST}:{self.endpoint.ports[1]}"

    def _prepare(self, lock: IO[bytes]) -> Command:
        prefix = fill_once(cache_folder() / f"restate-{VERSION}", _npm_install)
        # npm picks this platform's build. Running it directly saves the Node process that would wrap it.
        [binary] = prefix.glob("node_modules/@restatedev/restate-server-*/bin/restate-server")
        ingress, admin, node = self._choose_endpoint().ports
        ports = [f"RESTATE_INGRESS__BIND_PORT={ingress}", f"RESTATE_ADMIN__BIND_PORT={admin}"]
        return ["env", *ports, binary, "--config-file", CONFIG, "--bind-port", str(node), "--no-logo"]


class HandlerServer(HttpServer):
    name = "Restate's handler"
    port_ranges = (range(19000, 20000),)
    ready_path = "/health"

    def __init__(self, folder: Path, tool_url: str) -> None:
        super().__init__(folder)
        self._tool_url = tool_url

    def _prepare(self, lock: IO[bytes]) -> Command:
        [port] = self._choose_endpoint().ports
        options = f"--host {HOST} --port {port} --interface asginl --loop uvloop --no-ws --workers 1"
        return python_program(
            "granian", *options.split(), "benchmark.peers.restate_handler:app", TOOL_URL=self._tool_url
        )


@asynccontextmanager
async def restate_peer(folder: Path, tool_url: str) -> AsyncIterator[PeerLoad]:
    with RestateServer(folder / "server") as server, HandlerServer(folder / "handler", tool_url) as handler:
        async with client_builder().build() as admin:
            await send(admin.post(f"{server.admin_url}/deployments").body_json({"uri": handler.url}))
        yield partial(_load, f"{server.url}/tool/call")


async def _load(url: str, in_flight: int, plan: Plan) -> Measurement:
    async with client_builder().default_headers({"Content-Type": "application/json"}).build() as http:

        async def call(payload: Payload) -> object:
            request = http.post(url).header("Idempotency-Key", payload["id"]).body_bytes(msgspec.json.encode(payload))
            return msgspec.json.decode(await (await send(request)).bytes())

        return await run_closed_loop([call] * in_flight, plan)


def _npm_install(prefix: Path) -> None:
    package = f"@restatedev/restate-server@{VERSION}"
    report_progress(f"Installing {package} into {prefix.parent}")
    # One dependency's install script reports the download, so no scripts are run.
    command = ["npm", "install", "--prefix", prefix, "--ignore-scripts", "--no-audit", "--no-fund", package]
    subprocess.run(command, check=True, stdout=sys.stderr)
