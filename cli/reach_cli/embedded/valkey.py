"""Valkey, syncing every write to its append-only file."""

import os
import shutil
from pathlib import Path
from typing import IO

from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry

from reach_cli.embedded import conda
from reach_cli.embedded.endpoint import HOST
from reach_cli.embedded.errors import EmbeddedError
from reach_cli.embedded.files import write_private_file
from reach_cli.embedded.server import Command, EmbeddedServer

CONDA_SPEC = "valkey-server 9.*"
CONFIG = """\
# Rewritten at every start.
bind {host}
port {port}
requirepass {password}
appendonly yes
appendfsync always
save ""
maxmemory {max_memory}
maxmemory-policy noeviction
"""


class EmbeddedValkey(EmbeddedServer):
    name = "Valkey"
    port_ranges = (range(28000, 32000),)

    def env(self) -> dict[str, str]:
        return {"REACH_REDIS_URL": self._url}

    @property
    def _url(self) -> str:
        return f"redis://:{self.endpoint.password}@{HOST}:{self.endpoint.ports[0]}/0"

    def _prepare(self, lock: IO[bytes]) -> Command:
        binary = _find_or_install_server()
        endpoint = self._choose_endpoint()
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        config = CONFIG.format(host=HOST, port=endpoint.ports[0], password=endpoint.password, max_memory=memory // 4)
        write_private_file(self.folder / "valkey.conf", config)
        return [binary, "valkey.conf"]

    def _serves(self) -> bool:
        try:
            with Redis.from_url(self._url, socket_timeout=1, retry=Retry(NoBackoff(), 0)) as client:
                client.dbsize()  # refused until the append-only file is loaded
        except RedisError:
            return False
        return True


def _find_or_install_server() -> Path:
    named = os.environ.get("REACH_REDIS_SERVER")
    if not named:
        return conda.install(CONDA_SPEC) / "bin" / "valkey-server"
    if found := shutil.which(named):
        return Path(found).absolute()
    raise EmbeddedError(
        f"REACH_REDIS_SERVER is {named!r}, which is not a program. "
        "Name a valkey-server or redis-server binary, or unset it to have Valkey downloaded."
    )
