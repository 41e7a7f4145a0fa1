"""A whole broker in one process, on embedded Kafka and Valkey."""

import asyncio
import os
import secrets
import socket
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

from reach_cli.embedded.services import embedded_services
from reach_cli.local import LocalBroker, read_local_broker
from reach_cli.startup import bind, load_settings, prepare_kafka
from reach_cli.wiring import Running, running
from reach_core.model.keys import key_id_of, new_key_text
from reach_core.settings import Settings

PARTITIONS = 2  # each costs a disk sync per batch, and more would only let more stream processes join
_UNKNOWN_YET = {"REACH_KAFKA_BOOTSTRAP": "-", "REACH_REDIS_URL": "-"}


@contextmanager
def embedded_stores(folder: Path, port: int | None) -> Iterator[tuple[Settings, socket.socket, LocalBroker]]:
    """Start Kafka and Valkey in `folder`, and say how to reach the broker that will run on them."""
    early = load_settings(_UNKNOWN_YET, port=port)
    print(f"Starting Kafka and Valkey in {folder}", file=sys.stderr)
    with embedded_services(folder) as services:
        early, listener = bind(early)
        (folder / ".gitignore").write_text("*\n")
        earlier = read_local_broker(folder)
        signing_secret = earlier.env["REACH_SIGNING_SECRET"] if earlier else secrets.token_hex(32)
        env = services.env() | {
            "REACH_PREFIX": early.prefix,
            "REACH_BLOB_URL": early.blob_url or (folder / "blobs").as_uri(),
            "REACH_PUBLIC_URL": early.base_url,
            "REACH_SIGNING_SECRET": os.environ.get("REACH_SIGNING_SECRET") or signing_secret,
        }
        if early.callback_hosts:
            env["REACH_CALLBACK_HOSTS"] = ",".join(early.callback_hosts)
        partitions = None if "partitions" in early.model_fields_set else PARTITIONS
        settings = load_settings(env, port=early.port, partitions=partitions)
        local = LocalBroker(settings.listen_url, earlier.operator_key if earlier else new_key_text(), env)
        local.save(folder)
        yield settings, listener, local


@asynccontextmanager
async def all_roles(settings: Settings, listener: socket.socket, local: LocalBroker) -> AsyncIterator[Running]:
    """Enters once calls can be made; the caller announces that it is ready."""
    await prepare_kafka(settings)
    async with running(settings, ("edge", "streams"), listener, instance_id="dev") as roles:
        keys = roles.edge.node.registry.current.keys
        # Only into a registry without operators: if the key is missing from any other, it was revoked.
        if key_id_of(local.operator_key) not in keys and all(key.role != "operator" for key in keys.values()):
            await roles.edge.admin.issue_key(None, "operator", "local", local.operator_key)
        assert roles.streams
        await asyncio.wait([asyncio.ensure_future(roles.streams.assigned())], timeout=8)
        yield roles
