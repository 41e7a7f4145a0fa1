"""Which subscriptions an event goes to, and what finding them costs."""

import json
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reach_core.model.subscriptions import LiveSubscription, SubscriptionIndex

MISSES = {
    "start": lambda n: {"pattern": f"other{n}.*"},
    "end": lambda n: {"pattern": f"ticket.*.{n}"},
    "value": lambda n: {"pattern": "ticket.*", "filter": {"customer": f"c{n}"}},
    "second value": lambda n: {"pattern": "ticket.*", "filter": {"area": "north", "customer": f"c{n}"}},
    "field": lambda n: {"pattern": "ticket.*", "filter": {f"flags.f{n}": True}},
}
BODY = json.dumps({"data": {"area": "north", "customer": "nobody", "flags": {"new": True}}})


def index_of(definitions, may_have=lambda agent_id, type: True):
    made = [LiveSubscription(**{"name": f"s{n}", "agent_id": "a", "since": 1} | d) for n, d in enumerate(definitions)]
    return made, SubscriptionIndex(made, may_have)


def lines_run(work):
    count, previous = 0, sys.gettrace()

    def trace(*_):
        nonlocal count
        count += 1
        return trace

    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(previous)
    return count


@pytest.mark.parametrize("miss", MISSES.values(), ids=MISSES)
def test_matching_costs_the_same_among_100_and_10000_that_do_not_match(miss):
    def cost(count):
        made, index = index_of([{"pattern": "ticket.*"}, *map(miss, range(count))])
        lines = lines_run(lambda: index.match("ticket.created", BODY))
        assert index.match("ticket.created", BODY) == made[:1]
        return lines

    assert cost(10_000) == cost(100)


@pytest.mark.parametrize(
    ("filter", "data", "passes"),
    [
        ({"a": 1}, {"a": 1.0}, True),
        ({"a": 1}, {"a": True}, False),
        ({"a": 1}, {"a": "1"}, False),
        ({"a": 1}, {"a": [1]}, False),
        ({"a": 1}, [1], False),
        ({"a.b": ["x", "y"]}, {"a": {"b": "y"}}, True),
        ({"a.b": "x"}, {"a": "x"}, False),
        ({"a": 1, "b": 2}, {"a": 1}, False),
    ],
)
def test_filters_compare_as_json_does(filter, data, passes):
    _, index = index_of([{"pattern": "*", "filter": filter}])
    assert bool(index.match("t", json.dumps({"data": data}))) is passes


@pytest.mark.parametrize("body", ["not json", '{"data": %s}' % ("[" * 5000 + "]" * 5000)], ids=["broken", "deep"])
def test_unreadable_data_passes_no_filter(body):
    made, index = index_of([{"pattern": "*"}, {"pattern": "*", "filter": {"a": 1}}])
    assert index.match("t", body) == made[:1]


values = st.sampled_from([0, 1, True, "x"])
definitions = st.fixed_dictionaries(
    {
        "agent_id": st.sampled_from(["allowed", "barred"]),
        "pattern": st.text("ab*", min_size=1, max_size=4),
        "filter": st.dictionaries(st.sampled_from(["a", "b", "a.b"]), st.lists(values, min_size=1), max_size=2),
    }
)
documents = st.dictionaries(st.sampled_from("ab"), values | st.fixed_dictionaries({"b": values}))


@given(st.lists(definitions, min_size=10, max_size=20), st.text("ab", min_size=1, max_size=3), documents)
def test_the_index_finds_what_asking_each_subscription_would(definitions, type, data):
    made, index = index_of(definitions, lambda agent_id, type: agent_id == "allowed")
    wanted = [
        each.name for each in made if each.agent_id == "allowed" and each.matches_type(type) and each.passes(data)
    ]
    assert sorted(each.name for each in index.match(type, json.dumps({"data": data}))) == sorted(wanted)
