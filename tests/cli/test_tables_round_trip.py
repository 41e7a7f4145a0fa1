"""Whatever one batch returns, the next batch reads unchanged from the output, in every format."""

import csv
import re
import tempfile
from pathlib import Path

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import Raw

from agent_reach.wire import BatchItem
from reach_cli.batch.joined import write_output
from reach_cli.batch.outcomes import Outcomes
from reach_cli.batch.prepare import Reading, Tool, prepare
from reach_cli.errors import CommandError
from reach_cli.tables.model import format_of

TYPES = {"id": "string", "text": "string", "count": "integer", "price": "number", "flag": "boolean", "tags": "array"}
FIRST = Tool("first", "read", {"properties": {"id": {"type": "string"}}})
SECOND = Tool(
    "second",
    "read",
    {"properties": {name: {"type": kind} for name, kind in TYPES.items()}, "additionalProperties": False},
)

texts = st.text("'\"=+-@,;|\t\r\n .1e", min_size=1, max_size=8) | st.text(min_size=1)
results = st.fixed_dictionaries(
    {
        "text": texts,
        "count": st.integers(-(10**30), 10**30),
        "price": st.from_regex(r"-?(0|[1-9][0-9]{0,20})\.[0-9]{1,20}(e-?[0-9])?", fullmatch=True).map(Raw),
        "flag": st.booleans(),
        "tags": st.lists(texts, max_size=3),
        "unwanted": texts,
    }
)


def run_first_batch(folder: Path, suffix: str, delimiter: str, reading: Reading, answers: list[dict]) -> Path:
    source, output = folder / "in.csv", folder / f"out{suffix}"
    source.write_text(f"id{delimiter}note\n" + "".join(f"{n:03}{delimiter}x\n" for n in range(len(answers))))
    outcomes = Outcomes("pending")
    for index, answer in enumerate(answers):
        outcomes.add(BatchItem(index, "succeeded", result=Raw(msgspec.json.encode(answer))))
    with output.open("wb") as file:
        write_output(file, format_of(output), prepare(source, FIRST, reading), outcomes)
    return output


@pytest.mark.parametrize(
    ("suffix", "delimiter", "decimal"),
    [(".csv", ",", None), (".csv", ";", "comma"), (".tsv", ",", None), (".json", ",", None), (".jsonl", ",", None)],
)
@settings(max_examples=60)
@given(answers=st.lists(results, min_size=1, max_size=4))
def test_results_become_the_next_batch_s_parameters(suffix, delimiter, decimal, answers):
    reading = Reading(decimal=decimal)
    with tempfile.TemporaryDirectory() as folder:
        second = prepare(run_first_batch(Path(folder), suffix, delimiter, reading, answers), SECOND, reading)
    expected = [{"id": f"{n:03}"} | answer for n, answer in enumerate(answers)]
    assert [msgspec.json.decode(item, type=dict[str, Raw]) for item in second.items] == [
        {name: Raw(msgspec.json.encode(params[name])) for name in TYPES} for params in expected
    ]


@settings(max_examples=100)
@given(answers=st.lists(st.dictionaries(texts, texts, max_size=3), min_size=1, max_size=3))
def test_no_cell_of_the_output_starts_as_a_formula_does(answers):
    with tempfile.TemporaryDirectory() as folder:
        output = run_first_batch(Path(folder), ".csv", ",", Reading(), answers)
        with output.open(newline="", encoding="utf-8") as file:
            cells = [cell for row in csv.reader(file) for cell in row]
    assert not [cell for cell in cells if cell[:1] in tuple("=+-@\t\r") and not re.fullmatch(r"-[-+0-9.,eE]+", cell)]


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".json", ".jsonl"])
@settings(max_examples=150)
@given(pieces=st.lists(st.sampled_from([*'",;\t\r\n []{}:1\0', "id", "count", '"id"', '{"id":"a"}', "sep="])))
def test_any_text_gives_rows_in_order_or_a_message(suffix, pieces):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / f"in{suffix}"
        path.write_bytes("".join(pieces).encode())
        try:
            prepared = prepare(path, SECOND, Reading())
        except CommandError as error:
            assert str(error).startswith(str(path))
            return
    lines = [row.line for row in prepared.rows]
    assert lines == sorted(lines)
    assert len(prepared.items) == sum(not row.problem for row in prepared.rows)
