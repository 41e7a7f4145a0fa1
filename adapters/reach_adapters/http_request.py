"""Turning a call into an HTTP request. A parameter's value stays a value, wherever it is put."""

import base64
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode

import msgspec

from agent_reach.errors import ReachError
from reach_core.model.adapter import Invocation
from reach_core.model.definitions import PLACEHOLDER, HttpMapping
from reach_core.model.params import as_text, decode_params

_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f]")


def broker_headers(invocation: Invocation, with_credential: bool = True) -> dict[str, str]:
    call, auth, secret = invocation.call, invocation.tool.auth, invocation.credential.secret
    headers = {
        "idempotency-key": call.idempotency_key,
        "reach-agent-id": call.agent_id,
        "reach-trace-id": call.trace_id,
    }
    if invocation.seq is not None:
        headers["reach-seq"] = str(invocation.seq)
    if invocation.report_url:
        headers["reach-report-url"] = invocation.report_url
    if call.traceparent:
        headers["traceparent"] = call.traceparent
    if secret and with_credential:
        if auth.mode == "header":
            headers[auth.header.lower()] = secret
        elif auth.mode == "basic":
            headers["authorization"] = f"Basic {base64.b64encode(secret.encode()).decode()}"
        else:
            headers["authorization"] = f"Bearer {secret}"
    return headers


def build_request(invocation: Invocation) -> tuple[str, dict[str, str], bytes | None]:
    """The URL, headers and body. Raises `invalid_params` when the parameters do not fit the mapping."""
    mapping, url = invocation.tool.http, invocation.endpoint
    body: bytes | None = invocation.call.params
    bodiless = mapping.method in ("GET", "DELETE")
    headers = {}
    if bodiless or mapping.path or mapping.query or mapping.headers or mapping.body or "{" in url:
        values = _Values(invocation.call.params)
        headers = values.headers(mapping)
        if mapping.body:
            body = msgspec.json.encode(values.take(mapping.body))
        elif bodiless:
            body = None
        url = values.url(url, mapping, rest_in_query=bodiless)
    if body is not None:
        headers.setdefault("content-type", "application/json")
    return url, headers | broker_headers(invocation), body


class _Values:
    """The parameters, and which of them the mapping has used."""

    def __init__(self, params: bytes) -> None:
        self._values = decode_params(params)
        if not isinstance(self._values, dict):
            raise ReachError("invalid_params", "this tool takes its params as an object")
        self._used: set[str] = set()

    def take(self, name: str) -> Any:
        self._used.add(name)
        if self._values.get(name) is None:
            raise ReachError("invalid_params", f"params.{name} is required")
        return self._values[name]

    def headers(self, mapping: HttpMapping) -> dict[str, str]:
        return {
            name.lower(): self._fill(template, _header_text)
            for name, template in mapping.headers.items()
            if self._can_fill(template)
        }

    def url(self, endpoint: str, mapping: HttpMapping, rest_in_query: bool) -> str:
        base, _, fixed = endpoint.partition("?")
        template = base.rstrip("/") + mapping.path if mapping.path else base
        url = self._fill(template, _path_text)
        if {".", ".."} & set(url.split("/")):
            raise ReachError("invalid_params", "a parameter in the URL's path must not be . or ..")
        query = []
        for name, value in mapping.query.items():
            if self._can_fill(value):
                whole = PLACEHOLDER.fullmatch(value)
                query += _pairs(name, self.take(whole[1]) if whole else self._fill(value, lambda _, text: text))
        if rest_in_query:
            reserved = mapping.query.keys() | dict(parse_qsl(fixed, keep_blank_values=True)).keys()
            for name, value in self._values.items():
                if name not in self._used and value is not None:
                    if name in reserved:
                        raise ReachError("invalid_params", f"params.{name} is set by the operator; leave it out")
                    query += _pairs(name, value)
        joined = "&".join(filter(None, [fixed, urlencode(query, quote_via=quote)]))
        return f"{url}?{joined}" if joined else url

    def _can_fill(self, template: str) -> bool:
        """A header or query field whose parameter is absent is left out."""
        return all(self._values.get(name) is not None for name in PLACEHOLDER.findall(template))

    def _fill(self, template: str, escape: Callable[[str, str], str]) -> str:
        return PLACEHOLDER.sub(lambda match: escape(match[1], as_text(self.take(match[1]))), template)


def _pairs(name: str, value: Any) -> list[tuple[str, str]]:
    return [(name, as_text(each)) for each in (value if isinstance(value, list) else [value])]


def _path_text(name: str, text: str) -> str:
    if not text:
        raise ReachError("invalid_params", f"params.{name} goes into the URL's path, so it must not be empty")
    return quote(text, safe="")


def _header_text(name: str, text: str) -> str:
    if _CONTROL_CHARACTER.search(text):
        raise ReachError("invalid_params", f"params.{name} goes into a header, so it must be one line of text")
    return text
