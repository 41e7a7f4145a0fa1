"""A child process that serves HTTP on loopback for the length of a benchmark."""

from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from typing import ClassVar

from reach_cli.embedded.endpoint import HOST
from reach_cli.embedded.server import EmbeddedServer


class HttpServer(EmbeddedServer):
    """Ready once `ready_path`, on its first port, answers 200."""

    ready_path: ClassVar[str]

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.endpoint.ports[0]}"

    def env(self) -> dict[str, str]:
        return {}

    def _serves(self) -> bool:
        try:
            with closing(HTTPConnection(HOST, self.endpoint.ports[0], timeout=1)) as connection:
                connection.request("GET", self.ready_path)
                return connection.getresponse().status == HTTPStatus.OK
        except (OSError, HTTPException):
            return False
