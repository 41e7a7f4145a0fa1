"""The broker's HTTP API, as the SDK and the CLI reach it."""

import hashlib
from collections.abc import AsyncIterable, AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from datetime import timedelta
from typing import Any, Self, TypeVar
from urllib.parse import urlsplit, urlunsplit

import msgspec
from pyreqwest.client import ClientBuilder
from pyreqwest.exceptions import RequestError
from pyreqwest.response import Response

from agent_reach.errors import ReachError
from agent_reach.wire import CallView, ResultRef

T = TypeVar("T")
ACT_AS_HEADER = "reach-act-as"
JSON_LINES = "application/x-ndjson"


class BrokerUnreachable(ReachError):
    """No answer came from the broker. The request may have arrived all the same."""


def never_connected(error: RequestError) -> bool:
    """Whether a request provably never left.

    The class does not tell: pyreqwest also raises ConnectError when a server hangs up after reading the request.
    """
    return any(cause["message"] == "client error (Connect)" for cause in error.details["causes"] or ())


def root_cause(error: RequestError) -> str:
    """The innermost reason, which unlike the outer ones holds no URL."""
    causes = error.details["causes"] or []
    return causes[-1]["message"] if len(causes) > 1 else error.message


def http_base(url: str) -> str:
    """The HTTP root of a broker given by any of its URLs: http or ws, with or without /connect."""
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https", "ws", "wss") or not parts.netloc:
        raise ValueError(f"{url!r} is not a broker URL; it should look like http://127.0.0.1:7443")
    path = parts.path.rstrip("/").removesuffix("/connect")
    return urlunsplit((parts.scheme.replace("ws", "http"), parts.netloc, path, "", ""))


class Api:
    """Requests that raise `ReachError` on refusal. Given several URLs, it moves on when one does not answer."""

    def __init__(self, urls: str | Sequence[str], key: str, *, act_as: str | None = None) -> None:
        self._urls = [http_base(url) for url in ([urls] if isinstance(urls, str) else urls)]
        self.headers = {"authorization": f"Bearer {key}"} | ({ACT_AS_HEADER: act_as} if act_as else {})
        self._client = (
            ClientBuilder()
            .default_headers(self.headers)
            .follow_redirects(False)
            .connect_timeout(timedelta(seconds=10))
            .pool_idle_timeout(timedelta(seconds=30))
            .build()
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._client.close()

    @property
    def url(self) -> str:
        return self._urls[0]

    def move_on(self, failed_url: str) -> None:
        if self.url == failed_url:
            self._urls.append(self._urls.pop(0))

    async def request(self, method: str, path: str, answer: type[T], **options: Any) -> T:
        """Send one request and decode its JSON answer. `options` are those of `open`."""
        async with self.open(method, path, **options) as response:
            return msgspec.json.decode(memoryview(await response.bytes()), type=answer)

    async def lines(self, path: str, query: Mapping[str, Any] | None = None) -> AsyncIterator[bytes]:
        """Stream a JSON Lines answer."""
        async with self.open("GET", path, query=query, timeout=None) as response:
            rest = b""
            reader = response.body_reader
            while chunk := await reader.read_chunk():
                *complete, rest = (rest + bytes(chunk)).split(b"\n")
                for line in complete:
                    yield line

    async def download(self, ref: ResultRef) -> AsyncIterator[bytes]:
        """Stream a stored result, and fail at the end if it is not the one that the reference describes."""
        digest = hashlib.sha256()
        # Only the name is taken from the URL, so that the key goes to no other host.
        async with self.open("GET", f"/v1/results/{ref.url.rpartition('/')[2]}", timeout=None) as response:
            reader = response.body_reader
            while chunk := await reader.read(1 << 20):
                digest.update(memoryview(chunk))
                yield bytes(chunk)
        if digest.hexdigest() != ref.sha256:
            raise ReachError("unavailable", "the stored result arrived damaged; fetch it again", already_started=True)

    @asynccontextmanager
    async def open(
        self,
        method: str,
        path: str,
        *,
        json: Any = None,
        json_lines: AsyncIterable[bytes] | None = None,
        query: Mapping[str, Any] | None = None,
        timeout: float | None = 60,
    ) -> AsyncIterator[Response]:
        url = self.url
        request = self._client.request(method, url + path)
        if query:
            request = request.query({name: value for name, value in query.items() if value is not None})
        if json is not None:
            request = request.header("content-type", "application/json").body_bytes(msgspec.json.encode(json))
        if json_lines is not None:
            request = request.header("content-type", JSON_LINES).body_stream(json_lines)
        if timeout is not None:
            request = request.timeout(timedelta(seconds=timeout))
        try:
            async with request.build_streamed() as response:
                if response.status >= 300:
                    raise refusal(url, response.status, bytes(await response.bytes()))
                yield response
        except RequestError as error:
            self.move_on(url)
            message = f"no answer from the broker at {url}: {root_cause(error)}"
            raise BrokerUnreachable("unavailable", message, already_started=not never_connected(error)) from None


def refusal(url: str, status: int, body: bytes) -> ReachError:
    """The catalogue error in an HTTP answer. One without any came from something in between, such as a proxy."""
    try:
        answer = msgspec.json.decode(body, type=CallView)
    except msgspec.DecodeError:
        answer = CallView()
    if answer.error:
        return ReachError.of(answer.error, answer.call_id)
    return BrokerUnreachable("unavailable", f"{url} answered HTTP {status}, not as a broker does", already_started=True)
