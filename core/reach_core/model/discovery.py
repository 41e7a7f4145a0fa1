"""Finding capabilities: by provider, by name and input shape, or by words."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

from agent_reach.errors import ReachError
from agent_reach.wire_providers import Match, Search
from reach_core.model.capabilities import as_schema
from reach_core.model.definitions import Tool
from reach_core.model.patterns import matcher
from reach_core.model.policy import Identity, callable_tools, willing_providers
from reach_core.model.registry import Registry

_UNSPACED = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"  # kana, Han characters and Hangul
_RUN = re.compile(rf"[{_UNSPACED}]+|[^\W_{_UNSPACED}]+")
_IS_UNSPACED = re.compile(f"[{_UNSPACED}]").match
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_ENDING = re.compile(r"(?<=\w{3})(?:ing|ed|es|e|(?<!s)s)$")

Standing = Callable[[str, str], tuple[float, bool]]
"""A provider's trust score and presence, by capability and agent."""


def discover(registry: Registry, identity: Identity, search: Search, standing_of: Standing) -> list[Match]:
    """Only what the caller may use. The best match for the words comes first, then the online, then the trusted."""
    try:
        given = None if search.input is None else as_schema(search.input, required=True).get("properties", {})
    except ValueError as error:
        raise ReachError("bad_request", f"input: {error}") from None
    is_named = matcher([search.capability_name or "*"])
    matches = [
        match
        for tool in callable_tools(registry, identity)
        if is_named(tool.name) and (given is None or _takes(tool.params_schema, given))
        for match in _matches(registry, identity, tool, search, standing_of)
    ]
    relevance = _relevance(search.query, matches) if search.query else [1.0] * len(matches)
    ranked = sorted(zip(relevance, matches, strict=True), key=lambda x: (-x[0], not x[1].online, -x[1].trust_score))
    return [match for score, match in ranked if score][: search.max_results]


def _matches(
    registry: Registry, identity: Identity, tool: Tool, search: Search, standing_of: Standing
) -> Iterator[Match]:
    if tool.protocol != "agent" and search.query and not search.agent_id:
        yield Match(None, tool.name, tool.description, 1.0, True, tool.effect, tool.params_schema)
    for agent_id, offer in willing_providers(registry, identity, tool).items():
        if search.agent_id in (None, agent_id):
            score, online = standing_of(tool.name, agent_id)
            terms = (tool.effect, tool.params_schema, offer.output, offer.cost, offer.latency_ms)
            yield Match(agent_id, tool.name, offer.description or tool.description, score, online, *terms)


def _takes(schema: Any, given: Any) -> bool:
    """Whether the given fields cover what the schema requires, in types that it accepts."""
    if not isinstance(schema, dict) or not isinstance(given, dict):
        return True
    declared = schema.get("properties", {})
    return set(schema.get("required", ())) <= given.keys() and all(
        _types(given[name]) <= _types(declared[name])
        for name in given.keys() & declared.keys()
        if _types(declared[name])
    )


def _types(schema: Any) -> set[str]:
    named = schema.get("type", []) if isinstance(schema, dict) else []
    types = set(map(str, named)) if isinstance(named, list) else {str(named)}
    return types | {"integer"} if "number" in types else types


def _relevance(query: str, matches: list[Match]) -> list[float]:
    """A word counts for less the more of the candidates have it, and twice in a name."""
    wanted = _words(query, shortest=2)
    found = [(wanted & _index(each.capability_name), wanted & _index(each.description)) for each in matches]
    having = {word: sum(word in name or word in text for name, text in found) for word in wanted}
    return [sum((1 + (word in name)) / having[word] for word in name | text) for name, text in found]


@lru_cache(maxsize=20_000)
def _index(text: str) -> frozenset[str]:
    """With single characters too, for a query of one."""
    return _words(text, shortest=1)


def _words(text: str, shortest: int) -> frozenset[str]:
    """Scripts without spaces are cut into pairs of characters, which needs no dictionary."""
    found: set[str] = set()
    for run in _RUN.findall(_CAMEL_HUMP.sub(" ", text).casefold()):
        if _IS_UNSPACED(run):
            found.update(run[start : start + 2] for start in range(max(1, len(run) - 1)))
            found.update(run if shortest == 1 else ())
        else:
            found.add(_ENDING.sub("", run))
    return frozenset(found)
