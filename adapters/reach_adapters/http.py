"""The adapter for HTTP tools."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any
from urllib.parse import urljoin, urlsplit

from pyreqwest.client import ClientBuilder
from pyreqwest.exceptions import BuilderError, RequestError
from pyreqwest.response import Response

from agent_reach.errors import ErrorInfo, ReachError
from reach_adapters.http_request import broker_headers, build_request
from reach_adapters.retry_after import retry_after_ms
from reach_core.model.adapter import (
    MAX_DETAIL_BYTES,
    Attempt,
    Done,
    Failed,
    Invocation,
    NotSent,
    Pending,
    Unknown,
    details_of,
)

READ_AT_ONCE_BYTES = 256 << 10
DEFAULT_PAUSE_MS, LONGEST_PAUSE_MS = 1000, 300_000
LONGEST_POLL_MS = 3_600_000
# Job APIs often answer a poll with 200 and a status word. Taking that for the result would be a wrong answer.
STILL_GOING = {
    "accepted",
    "inprogress",
    "notstarted",
    "pending",
    "processing",
    "queued",
    "running",
    "started",
    "waiting",
}
GONE_WRONG = {"canceled", "cancelled", "error", "failed", "failure"}


class _Unreadable(Exception):
    """The answer broke off. Not an OSError, as pyreqwest's timeouts are, which the blob store would claim."""


class HttpAdapter:
    def __init__(self) -> None:
        self._client = (
            ClientBuilder()
            .user_agent("agent-reach")
            .no_proxy()
            .follow_redirects(False)
            .connect_timeout(timedelta(seconds=5))
            # Shorter than servers' keep-alive: a request sent on a connection that is just closing ends `unknown`.
            .pool_idle_timeout(timedelta(seconds=1))
            .build()
        )

    async def close(self) -> None:
        await self._client.close()

    async def invoke(self, invocation: Invocation) -> Attempt:
        url, headers, body = build_request(invocation)
        return await self._send(invocation, invocation.tool.http.method, url, headers, body, _read_answer)

    async def poll(self, invocation: Invocation, location: str) -> Attempt:
        return await self._send(invocation, "GET", location, _job_headers(invocation, location), None, _read_poll)

    async def cancel(self, invocation: Invocation, location: str) -> None:
        await self._send(invocation, "DELETE", location, _job_headers(invocation, location), None, _read_failure)

    async def _send(
        self,
        invocation: Invocation,
        method: str,
        url: str,
        headers: dict[str, str],
        body: bytes | None,
        read: Callable[[Invocation, str, Response], Awaitable[Attempt]],
    ) -> Attempt:
        try:
            builder = self._client.request(method, url).headers(headers)
            request = (builder if body is None else builder.body_bytes(body)).build_streamed()
        except (BuilderError, ValueError):
            raise ReachError("invalid_params", "the parameters do not make a valid URL or header") from None
        name = invocation.tool.name
        try:
            async with request as response:
                return await read(invocation, url, response)
        except RequestError as error:
            if _never_connected(error):
                return NotSent(f"{name} cannot be reached: {_root_cause(error)}")
            return Unknown(f"the connection to {name} broke: {_root_cause(error)}")
        except _Unreadable as error:
            return Unknown(f"the answer of {name} broke off: {error}")


async def _read_answer(invocation: Invocation, url: str, response: Response) -> Attempt:
    status = response.status
    if status == 202 and invocation.report_url:
        return _pending(invocation, url, response, await _read_details(invocation, response))
    if 200 <= status < 300:
        return await _read_result(invocation, response)
    if status in (502, 504) and invocation.call.effect == "write":
        return Unknown(f"a gateway in front of {invocation.tool.name} answered {status}")
    return await _read_failure(invocation, url, response)


async def _read_poll(invocation: Invocation, url: str, response: Response) -> Attempt:
    status = response.status
    if status == 202 or (status in (301, 302, 303, 307, 308) and response.get_header("location")):
        pending = _pending(invocation, url, response, await _read_details(invocation, response))
        pending.poll_after_ms = pending.poll_after_ms if status == 202 else 1
        return pending
    if not 200 <= status < 300:
        failure = await _read_failure(invocation, url, response)
        failure.tool_at_fault = failure.tool_at_fault or status in (401, 403, 404, 405, 410)  # no verdict on the job
        return failure
    done = await _read_result(invocation, response)
    said = details_of(done.result, "application/json") if isinstance(done.result, bytes) else None
    word = said.get("status") or said.get("state") if isinstance(said, dict) else None
    word = "".join(filter(str.isalpha, word)).lower() if isinstance(word, str) else ""
    if word in STILL_GOING:
        return _pending(invocation, url, response, said)
    if word in GONE_WRONG:
        message = f"{invocation.tool.name} says that the job failed"
        return Failed(ErrorInfo("tool_failed", message, True, details={"status": status, "body": said}))
    return done


async def _read_result(invocation: Invocation, response: Response) -> Done:
    length = response.get_header("content-length")
    body: bytes | AsyncIterator[bytes]
    if length is not None and length.isdigit() and int(length) <= READ_AT_ONCE_BYTES:
        body = invocation.credential.mask((await response.bytes()).to_bytes())
    else:
        body = invocation.credential.mask_stream(_chunks(response))
    return Done(await invocation.collect(invocation.call, body, _header(invocation, response, "content-type")))


async def _read_failure(invocation: Invocation, url: str, response: Response) -> Failed:
    status = response.status
    pause = retry_after_ms(response.get_header("retry-after"), LONGEST_PAUSE_MS)
    pause = pause or (DEFAULT_PAUSE_MS if status == 429 else None)
    advice = "; redirects are not followed, so the operator must register the final URL" if status < 400 else ""
    details = {"status": status, "body": await _read_details(invocation, response)}
    error = ErrorInfo("tool_failed", f"{invocation.tool.name} answered {status}{advice}", True, pause, details)
    throttled = pause is not None and (status == 429 or status >= 500 or status == 403)
    return Failed(error, tool_at_fault=status >= 500, outage=status in (502, 503, 504), throttled=throttled)


async def _read_details(invocation: Invocation, response: Response) -> Any:
    body = b""
    with suppress(_Unreadable):  # the status is the verdict
        async for chunk in invocation.credential.mask_stream(_chunks(response)):
            body += chunk
            if len(body) > MAX_DETAIL_BYTES:
                break
    return details_of(body, _header(invocation, response, "content-type"))


async def _chunks(response: Response) -> AsyncIterator[bytes]:
    reader = response.body_reader
    try:
        while chunk := await reader.read(READ_AT_ONCE_BYTES):
            yield chunk.to_bytes()
    except RequestError as error:
        raise _Unreadable(_root_cause(error)) from None


def _pending(invocation: Invocation, url: str, response: Response, said: Any) -> Pending:
    location = _header(invocation, response, "location") or _header(invocation, response, "operation-location")
    progress: Any = said.get("progress") if isinstance(said, dict) else None
    return Pending(
        urljoin(url, location) if location else None,
        retry_after_ms(response.get_header("retry-after"), LONGEST_POLL_MS),
        progress if type(progress) in (int, float) and 0 <= progress <= 1 else None,
    )


def _header(invocation: Invocation, response: Response, name: str) -> str:
    return invocation.credential.mask((response.get_header(name) or "").encode()).decode()


def _job_headers(invocation: Invocation, location: str) -> dict[str, str]:
    """The credential goes only to the endpoint's own origin."""
    same_origin = urlsplit(location)[:2] == urlsplit(invocation.endpoint)[:2]
    fixed = {name.lower(): value for name, value in invocation.tool.http.headers.items() if "{" not in value}
    return (fixed if same_origin else {}) | broker_headers(invocation, with_credential=same_origin)


def _never_connected(error: RequestError) -> bool:
    """Whether a request provably never left.

    The class does not tell: pyreqwest also raises ConnectError when a server hangs up after reading the request.
    """
    return any(cause["message"] == "client error (Connect)" for cause in error.details["causes"] or ())


def _root_cause(error: RequestError) -> str:
    """The innermost reason, which unlike the outer ones holds no URL."""
    causes = error.details["causes"] or []
    return causes[-1]["message"] if len(causes) > 1 else error.message
