"""The broker's HTTP API, as the SDK and the CLI reach it."""

import hashlib
from collections.abc import AsyncIterable, AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any, Self, TypeVar
from urllib.parse import urlsplit, urlunsplit

import msgspec

from agent_reach.errors import ReachError
from agent_reach.wire import CallView, ResultRef

if TYPE_CHECKING:
    import aiohttp

T = TypeVar("T")
ACT_AS_HEADER = "reach-act-as"
JSON_LINES = "application/x-ndjson"


class BrokerUnreachable(ReachError):
    """No answer came from the broker. The request may have arrived all the same."""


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
        if not all(value.isascii() and value.isprintable() for value in self.headers.values()):
            raise ValueError("a key or agent id is one line of ASCII")
        self._session: aiohttp.ClientSession | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    @property
    def url(self) -> str:
        return self._urls[0]

    def move_on(self, failed_url: str) -> None:
        if self.url == failed_url:
            self._urls.append(self._urls.pop(0))

    async def request(self, method: str, path: str, answer: type[T], **options: Any) -> T:
        """Send one request and decode its JSON answer. `options` are those of `open`."""
        async with self.open(method, path, **options) as response:
            return msgspec.json.decode(await response.read(), type=answer)

    async def lines(self, path: str, query: Mapping[str, Any] | None = None) -> AsyncIterator[bytes]:
        """Stream a JSON Lines answer."""
        async with self.open("GET", path, query=query, timeout=None) as response:
            rest = b""
            async for chunk in response.content.iter_any():
                *complete, rest = (rest + chunk).split(b"\n")
                for line in complete:
                    yield line

    async def download(self, ref: ResultRef) -> AsyncIterator[bytes]:
        """Stream a stored result, and fail at the end if it is not the one that the reference describes."""
        digest = hashlib.sha256()
        # Only the name is taken from the URL, so that the key goes to no other host.
        async with self.open("GET", f"/v1/results/{ref.url.rpartition('/')[2]}", timeout=None) as response:
            async for chunk in response.content.iter_any():
                digest.update(chunk)
                yield chunk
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
    ) -> AsyncIterator["aiohttp.ClientResponse"]:
        """An error that `json_lines` raises passes through, and the broker sees the request break off."""
        import aiohttp  # slow to import, and an agent on a socket may never need it

        self._session = self._session or aiohttp.ClientSession(
            headers=self.headers, connector=aiohttp.TCPConnector(limit=0), read_bufsize=1 << 18, trust_env=True
        )
        url, upload = self.url, _Upload(json_lines) if json_lines else None
        try:
            async with self._session.request(
                method,
                url + path,
                params={name: str(value) for name, value in (query or {}).items() if value is not None},
                data=upload or (None if json is None else msgspec.json.encode(json)),
                headers={"content-type": JSON_LINES if upload else "application/json"},
                timeout=aiohttp.ClientTimeout(timeout, sock_connect=10),
                allow_redirects=False,
            ) as response:
                if response.status >= 300:
                    raise refusal(url, response.status, await response.read())
                yield response
        except (aiohttp.ClientError, TimeoutError) as error:
            if upload and upload.failure:
                raise upload.failure from None
            self.move_on(url)
            sent = not isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError)
            message = f"no answer from the broker at {url}: {str(error) or 'time ran out'}"
            raise BrokerUnreachable("unavailable", message, already_started=sent) from None


class _Upload:
    """Remembers why the caller's chunks stopped, which aiohttp would report as a broken connection."""

    def __init__(self, chunks: AsyncIterable[bytes]) -> None:
        self.failure: Exception | None = None
        self._chunks = chunks

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            async for chunk in self._chunks:
                yield chunk
        except Exception as error:
            self.failure = error
            raise


def refusal(url: str, status: int, body: bytes) -> ReachError:
    """The catalogue error in an HTTP answer. One without any came from something in between, such as a proxy."""
    try:
        answer = msgspec.json.decode(body, type=CallView)
    except msgspec.DecodeError:
        answer = CallView()
    if answer.error:
        return ReachError.of(answer.error, answer.call_id)
    return BrokerUnreachable("unavailable", f"{url} answered HTTP {status}, not as a broker does", already_started=True)
