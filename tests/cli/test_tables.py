"""Files as people save them become the right parameters, or fail with their line."""

import json
import re
from pathlib import Path

import pytest
from msgspec import Raw

from agent_reach.wire import BatchItem
from reach_cli.batch.joined import write_output
from reach_cli.batch.outcomes import Outcomes
from reach_cli.batch.prepare import Prepared, Reading, Tool, prepare
from reach_cli.errors import CommandError
from reach_cli.tables.model import format_of
from reach_cli.tables.writing import check_destination, replacing

ORDER = {
    "type": "object",
    "required": ["order_id"],
    "properties": {"order_id": {"type": "string"}, "qty": {"type": "integer"}},
}
TWO_ORDERS = ['{"order_id":"007","qty":3}', '{"order_id":"B, 2","qty":-4}']


@pytest.fixture
def load(tmp_path):
    def load(content: str | bytes, schema: object = ORDER, name: str = "in.csv", **reading) -> Prepared:
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return prepare(path, Tool("orders.create", "write", schema), Reading(**reading))

    return load


def items(prepared: Prepared) -> list[str]:
    return [bytes(item).decode() for item in prepared.items]


def problems(prepared: Prepared) -> dict[int, str]:
    return {row.line: row.problem for row in prepared.rows if row.problem}


def one_value(definition: object) -> dict:
    return {"properties": {"id": {"type": "string"}, "v": definition}, "$defs": {"count": {"type": "integer"}}}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("in.csv", 'order_id,qty\n007,3\n"B, 2",-4'),
        ("in.CSV", '\ufeffOrder ID ,QTY\r\n007,3\r\n\r\n,\r\n"B, 2",-4\r\n'),
        ("in.csv", 'orderId,qty\r007,3\r"B, 2",-4\r'),
        ("in.csv", "Orders, March;\n;\norder_id;qty\n007;3\nB, 2;-4\n"),
        ("in.csv", 'Qty,\nExported,today\norder_id,qty\n007,3\n"B, 2",-4\n'),
        ("in.csv", "sep=;\norder_id;qty;\n007;3;\nB, 2;-4;\n"),
        ("in.csv", '"order_id", "qty"\n"007", 3\n"B, 2", -4\n'),
        ("in.csv", ',order_id,qty,note,note\n0,007,3,a,b\n1,"B, 2",-4,c,d\n'),
        ("in.tsv", "order_id\tqty\n007\t3.0\nB, 2\t-4\n"),
        ("in.jsonl", '{"order_id": "007", "qty": "3"}\n\n{"Order-ID": "B, 2", "qty": -4}'),
        ("in.json", '[\n\t{"order_id": "007", "qty": 3},\n\t{"order_id": "B, 2", "qty": -4}\n]'),
    ],
)
def test_every_way_of_saving_a_table_gives_the_same_batch(load, name, content):
    prepared = load(content, name=name)
    assert (items(prepared), problems(prepared)) == (TWO_ORDERS, {})


def test_without_a_schema_cells_are_text_and_titles_are_still_skipped(load):
    assert items(load("Orders\n\na;b\n01;2,5\n3;4\n", None)) == ['{"a":"01","b":"2,5"}', '{"a":"3","b":"4"}']


def test_a_single_column_keeps_its_semicolons(load):
    assert items(load("order_id\na;b\nc;d\n")) == ['{"order_id":"a;b"}', '{"order_id":"c;d"}']


@pytest.mark.parametrize(
    ("definition", "cell", "value"),
    [
        ({"type": "integer"}, "123456789012345678901234567890", "123456789012345678901234567890"),
        ({"type": "integer"}, " +007 ", "7"),
        ({"type": "number"}, "0.10000000000000000000010", "0.10000000000000000000010"),
        ({"type": "number"}, "-.5E-3", "-0.5E-3"),
        ({"type": "number"}, "1.234", "1.234"),
        ({"type": "boolean"}, "FALSE", "false"),
        ({"type": ["string", "integer"]}, "012", '"012"'),
        ({"type": "string"}, " null ", '" null "'),
        ({"type": "string"}, "'=1+1", '"=1+1"'),
        ({"type": "string"}, "'tis", '"\'tis"'),
        ({"type": "array"}, '"[1.10, ""a""]"', '[1.10,"a"]'),
        ({"enum": [1, 2]}, "2", "2"),
        ({"anyOf": [{"$ref": "#/$defs/count"}, {"type": "null"}]}, "5", "5"),
        ({"$ref": "#/properties/v"}, "5", '"5"'),
    ],
)
def test_a_cell_takes_its_parameter_s_type(load, definition, cell, value):
    assert items(load(f"id,v\na,{cell}\n", one_value(definition))) == [f'{{"id":"a","v":{value}}}']


@pytest.mark.parametrize(
    ("definition", "cell", "complaint"),
    [
        *(({"type": "integer"}, cell, "is not an integer") for cell in ("abc", "1.5", "1_000", "-", "(7)", "\u0663")),
        *(({"type": "number"}, cell, "is not a number") for cell in ("NaN", "inf", "12 kg", ".", "#DIV/0!")),
        ({"type": "integer"}, "1.23457E+11", "may have lost digits"),
        ({"type": "number"}, '"1,234"', "--decimal"),
        ({"type": "boolean"}, "maybe", "is not true or false"),
        ({"type": "object"}, "{oops}", "not valid JSON"),
        ({"type": "string", "format": "date"}, "01/02/2024", "year-month-day"),
    ],
)
def test_a_cell_of_the_wrong_type_fails_its_row(load, definition, cell, complaint):
    prepared = load(f"id,v\na,{cell}\nb,\n", one_value(definition))
    assert items(prepared) == ['{"id":"b"}']
    assert re.search(f"v: .*{complaint}", problems(prepared)[2])


@pytest.mark.parametrize(
    ("cell", "decimal", "value"),
    [
        ("1.234", "point", "1.234"),
        ("1.234", "comma", "1234"),
        ("1,5", "comma", "1.5"),
        ("-1\u00a0234,50", "comma", "-1234.50"),
        ("1,234.5", "point", "1234.5"),
    ],
)
def test_numbers_in_a_semicolon_file_are_read_only_as_told(load, cell, decimal, value):
    content, schema = f"id;v\na;{cell}\n", one_value({"type": "number"})
    with pytest.raises(CommandError, match=r"in.csv:2: v: .* --decimal comma"):
        load(content, schema)
    assert items(load(content, schema, decimal=decimal)) == [f'{{"id":"a","v":{value}}}']


def test_bad_rows_fail_alone_and_lines_are_counted_through_cells_that_span_several(load):
    prepared = load('order_id,qty\n"a\nb",1\nshort\nlong,1,2\n"stray,1\nc,2\n,3\norder_id,qty\n"d",4\n')
    assert [json.loads(item)["order_id"] for item in items(prepared)] == ["a\nb", "c", "d"]
    assert list(problems(prepared)) == [4, 5, 6, 8, 9]


def test_a_row_of_totals_is_not_an_order(load):
    prepared = load("order_id,note,qty\na,,1\nTotal,,1\n")
    assert (len(prepared.items), list(problems(prepared))) == (1, [3])


def test_bad_json_lines_fail_alone(load):
    bad = ['{"order_id": ', "[1]", '{"order_id": NaN}', '{"order_id": "a", "order_id": "b"}', '{"order_id": "\\ud83d"}']
    prepared = load("\n".join([*bad, "[" * 5000, '{"order_id": 1.10, "qty": null, "x": [1.0]}']), name="in.jsonl")
    assert items(prepared) == ['{"order_id":"1.10","x":[1.0]}']
    assert list(problems(prepared)) == [1, 2, 3, 4, 5, 6]
    assert prepared.notes["extra"].endswith(": x")


@pytest.mark.parametrize("indent", [None, 1])
def test_a_json_array_is_read_across_many_windows(load, indent):
    orders = [{"order_id": "é" * (200_000 if n == 7 else n % 50) + "x", "qty": n} for n in range(5000)]
    text = json.dumps([*orders, 1e300], indent=indent)
    prepared = load(text, name="in.json")
    assert [json.loads(item) for item in items(prepared)] == orders
    assert list(problems(prepared)) == [max(1, text.count("\n"))]


@pytest.mark.parametrize(
    ("name", "content", "reading", "complaint"),
    [
        ("in.csv", "", {}, "no header row"),
        ("in.csv", "order_id\n", {}, "no rows"),
        ("in.csv", ("order_id\n" + "a\n" * 9000 + "Zürich").encode("cp1252"), {}, ":9002: this is not UTF-8"),
        ("in.csv", "ref,qty\na,1", {}, "no column for order_id; name one with --map order_id=COLUMN"),
        ("in.csv", "order_id,order_id\na,b", {}, ":1: two columns are named"),
        ("in.csv", "Order ID,OrderID\na,b", {}, "could mean 'Order ID' or 'OrderID'"),
        ("in.csv", "ref\na", {"map": ("ref=order_id",)}, "there is no column 'order_id'"),
        ("in.csv", "ref\na", {"map": ("ref",)}, "expected PARAMETER=COLUMN"),
        ("in.json", '[{"order_id": "a"},\n{"order_id": "b"}', {}, ":2: not valid JSON"),
        ("in.json", '[{"order_id": "a"}]\n[]', {}, ":2: .*more after"),
        ("in.json", '{"order_id": "a"}', {}, "expected an array"),
        ("in.jsonl", '[\n{"order_id": "a"}\n]', {}, "this is a JSON array"),
        ("in.xlsx", "PK", {}, "must end in .csv"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_file_in_doubt_is_refused_whole(load, name, content, reading, complaint):
    with pytest.raises(CommandError, match=complaint):
        load(content, name=name, **reading)


def test_map_outranks_a_column_of_the_parameter_s_own_name(load):
    prepared = load("order_id,Ref No\nold,new\n", map=("order_id=ref no",))
    assert items(prepared) == ['{"order_id":"new"}']
    assert prepared.notes["unsent"].endswith(": order_id")


def test_spaces_around_text_are_pointed_out_and_trimmed_on_request(load):
    assert "line 2" in load("order_id\n a \n").notes["spaces"]
    assert items(load("order_id\n a \n", trim=True)) == ['{"order_id":"a"}']


def test_the_request_id_follows_the_calls_and_not_the_file(load):
    first = load("order_id,qty\na,1\n").request_id()
    assert load("QTY_NOTE;Order ID;qty\nx;a;1.0\n").request_id() == first
    assert load("order_id,qty\na,2\n").request_id() != first
    assert load("order_id,qty\na,1\n").request_id("2") != first


def written(path: Path, prepared: Prepared, *results: str) -> str:
    outcomes = Outcomes("pending")
    for index, result in enumerate(results):
        outcomes.add(BatchItem(index, "succeeded", result=Raw(result)))
    with replacing(path) as file:
        write_output(file, format_of(path), prepared, outcomes)
    return path.read_bytes().decode()


def test_the_output_adds_columns_without_replacing_any(load, tmp_path):
    prepared = load("order_id,qty,reach_state\n=a,-1,succeeded\nb,x,\nc,2,\n")
    text = written(tmp_path / "out.csv", prepared, '{"Qty": -1.10,\n"=h": "@x", "tags": [1, 2]}', '"done"')
    assert text.splitlines() == [
        "order_id,qty,reach_state,result.Qty,'=h,tags,result,reach_state_2,reach_error",
        "'=a,-1,succeeded,-1.10,'@x,\"[1,2]\",,succeeded,",
        "b,x,,,,,,failed,line 3: not sent: qty: 'x' is not an integer",
        "c,2,,,,,done,succeeded,",
    ]


def test_the_output_keeps_the_habits_of_the_input_s_spreadsheet(load, tmp_path):
    prepared = load("\ufefforder_id;qty\na;1.000\n", decimal="comma")
    assert written(tmp_path / "out.csv", prepared, '{"price": -2.50, "v": "1.2"}') == (
        "\ufefforder_id;qty;price;v;reach_state;reach_error\r\na;1.000;-2,50;1.2;succeeded;\r\n"
    )


def test_results_keyed_by_their_data_share_one_column(load, tmp_path):
    prepared = load("order_id\n" + "a\n" * 1100)
    text = written(tmp_path / "out.tsv", prepared, *(f'{{"{n}": 1}}' for n in range(1100)))
    assert text.splitlines()[:2] == ["order_id\tresult\treach_state\treach_error", 'a\t"{""0"":1}"\tsucceeded\t']


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "out.csv"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert [(entry, entry.read_text()) for entry in tmp_path.iterdir()] == [(path, "old")]


def test_the_input_is_not_the_output_under_any_name(tmp_path):
    source, link = tmp_path / "in.csv", tmp_path / "link.csv"
    source.touch()
    link.symlink_to(source)
    with pytest.raises(CommandError, match="is the input"):
        check_destination(link, source)
