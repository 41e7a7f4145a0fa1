"""Properties of the pure parts: patterns, routing, parameters, masking, definitions."""

import asyncio
import json
import re
from collections import Counter
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_reach.durations import format_duration, parse_duration
from agent_reach.errors import ReachError
from reach_core.model.changes import parse_manifest
from reach_core.model.credential import Credential
from reach_core.model.definitions import Endpoint, Tool
from reach_core.model.params import Params
from reach_core.model.patterns import matcher
from reach_core.model.routing import Router

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text('a:"\\{[é'),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab:{"), inner, max_size=3),
)


@given(st.lists(st.text("a.*?[]!", max_size=5), max_size=3), st.text("a.?[]!\n", max_size=6))
def test_only_the_star_is_special_in_a_pattern(patterns, name):
    expected = any(re.fullmatch(".*".join(map(re.escape, each.split("*"))), name, re.S) for each in patterns)
    assert matcher(patterns)(name) == expected


@given(st.lists(st.integers(0, 20), min_size=1, max_size=6).filter(any), st.integers(0, 50))
def test_any_full_cycle_of_picks_matches_the_weights(weights, skipped):
    endpoints = [Endpoint(url=f"http://tool/{n}", weight=weight) for n, weight in enumerate(weights)]
    router = Router(endpoints)
    picks = [router.pick(0) for _ in range(skipped + sum(weights))]
    assert Counter(picks[skipped:]) == +Counter({each.url: each.weight for each in endpoints})


def test_an_ejected_endpoint_gets_one_probe_after_ever_longer_rests():
    router, probes = Router([Endpoint(url="http://bad"), Endpoint(url="http://good")]), []
    for tenth in range(1000):
        url = router.pick(tenth / 10)
        router.report(url, url == "http://good", tenth / 10)
        probes += [tenth / 10] * (url == "http://bad")
    assert [round(later - earlier) for earlier, later in pairwise(probes)] == [0, 0, 0, 0, 2, 4, 8, 16, 30, 30]


def depth(value):
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else None
    return 0 if children is None else 1 + max(map(depth, children), default=0)


@given(JSON, st.integers(1, 3))
def test_parameters_are_refused_exactly_when_too_deep_and_spelling_does_not_change_them(value, limit):
    spellings = [json.dumps(value, indent=1), json.dumps(value, sort_keys=True, ensure_ascii=False)]
    if depth(value) > limit:
        with pytest.raises(ReachError, match="too_large"):
            Params(spellings[0].encode(), limit)
    else:
        assert len({Params(text.encode(), limit).canonical for text in spellings}) == 1


@given(st.lists(st.sampled_from([b"ab/c", b"abab/cab", b"abab\\/cab", b"ab", b" "])), st.randoms())
def test_a_secret_is_masked_wherever_the_chunks_are_cut(pieces, random):
    credential, data = Credential("abab/cab"), b"".join(pieces)
    cuts = sorted(random.choices(range(len(data) + 1), k=5))

    async def chunks():
        for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True):
            yield data[start:end]

    async def masked():
        return b"".join([chunk async for chunk in credential.mask_stream(chunks())])

    assert asyncio.run(masked()) == credential.mask(data)
    assert b"abab/cab" not in credential.mask(data)


@pytest.mark.parametrize("echo", ["a+b/é=", r"a\u002Bb\/\u00e9\u003d", "a%2bb%2F%C3%A9%3D", "YStiL8OpPQ\\u003d\\u003d"])
def test_a_secret_is_masked_however_it_is_escaped(echo):
    assert Credential("a+b/é=").mask(f"<{echo}>".encode()) == b"<***>"


@given(st.integers(1, 10**11))
def test_a_duration_reads_back(ms):
    assert parse_duration(format_duration(ms)) == ms


@pytest.mark.parametrize(
    ("given_as", "ms"),
    [({}, 30_000), ({"timeout": "fast"}, 1000), ({"timeout": "standard"}, 3000), ({"timeout": "slow"}, 10_000),
     ({"timeout": "1.5m"}, 90_000), ({"timeout_ms": 250}, 250)],
)  # fmt: skip
def test_timeout_tiers(given_as, ms):
    assert Tool(name="t", endpoint="http://tool", **given_as).attempt_ms == ms


@pytest.mark.parametrize(
    ("mistake", "says"),
    [
        ({"timeout": 30}, "not a duration"),
        ({"timeout": "fast", "timeout_ms": 1}, "either"),
        ({"endpoint": "http://user:pw@tool"}, "password"),
        ({"endpoint": "http://{host}/x"}, "only the path"),
        ({"endpoint": "ftp://tool"}, "http"),
        ({"name": "two words"}, "not allowed"),
        ({"auth": {"credential_id": "x"}}, "mode"),
        ({"http": {"headers": {"Reach-Agent-Id": "x"}}}, "sets Reach-Agent-Id itself"),
        ({"http": {"headers": {"Authorization": "Bearer x"}}}, "credential"),
        ({"rate_limit": {"qps": 0}}, "greater"),
        ({"idempotent": "no"}, "boolean"),
        ({"params_schema": {"type": "text"}}, "JSON Schema"),
        ({"params_schema": {"$ref": "other.json"}}, "never fetched"),
        ({"params_schema": {"description": "x" * 2000}}, "REACH_MAX_SCHEMA_BYTES"),
    ],
)
def test_a_mistake_in_a_tool_is_named(mistake, says):
    with pytest.raises(ReachError, match=says):
        parse_manifest({"tools": [{"name": "t", "endpoint": "http://tool"} | mistake]}, 1000, 10**9)
