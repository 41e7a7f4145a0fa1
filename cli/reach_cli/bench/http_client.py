"""The HTTP client of every load."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta

from pyreqwest.client import Client, ClientBuilder
from pyreqwest.exceptions import PyreqwestError
from pyreqwest.request import RequestBuilder
from pyreqwest.response import Response

from reach_cli.bench.errors import BenchmarkError


def client_builder() -> ClientBuilder:
    """Start a client that gives up in the end, and never measures a proxy named in the environment."""
    return ClientBuilder().no_proxy().timeout(timedelta(seconds=60))


@asynccontextmanager
async def broker_client(url: str, key: str) -> AsyncIterator[Client]:
    async with client_builder().base_url(url).default_headers({"Authorization": f"Bearer {key}"}).build() as client:
        try:
            yield client
        except PyreqwestError as error:
            raise BenchmarkError(f"A request to {url} failed: {error}") from error


async def send(request: RequestBuilder) -> Response:
    """Send a request. A refusal raises BenchmarkError with the server's own explanation."""
    response = await request.build().send()
    if response.status >= 400:
        raise BenchmarkError(f"HTTP {response.status}: {await response.text()}")
    return response
