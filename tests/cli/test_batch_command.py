"""`reach batch` as a user runs it, against a real broker."""

import asyncio
import csv
import json
import os
import pty
import signal
from contextlib import suppress

import pytest
from aiohttp import web

from agent_reach.wire import BatchView
from reach_cli.batch.progress import Pace
from tests.harness.cluster import REACH, clean_env
from tests.harness.waiting import until

NUMBERED = {"type": "object", "required": ["n"], "properties": {"n": {"type": "integer", "maximum": 1000}}}


@pytest.fixture
def numbers(tmp_path):
    path = tmp_path / "numbers.csv"
    path.write_text("n\n" + "".join(f"{n}\n" for n in range(5)))
    return path


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.csv"


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def column(path, name):
    return [row[name] for row in read_csv(path)]


async def test_bad_rows_fail_alone_and_the_output_keeps_the_input_s_order(scene, tmp_path, out):
    async def double(visit):
        return web.json_response({}, status=404) if visit.params["n"] == 13 else {"double": 2 * visit.params["n"]}

    tool, agent = await scene.tool(double, effect="read", params_schema=NUMBERED), await scene.agent()
    source = tmp_path / "in.csv"
    source.write_text("Report\n\nN,Note\n1,a\nabc,b\n5000,c\n13,d\n7,e,extra\n-2,f\n")

    run = await scene.reach("batch", "run", tool.name, source, "-o", out, "--as", agent.id, "--json")

    assert run.code == 1, run.err
    assert sorted(tool.seen("n")) == [-2, 1, 13]
    assert list(read_csv(out)[0]) == ["N", "Note", "double", "reach_state", "reach_error"]
    assert column(out, "Note") == list("abcdef")
    assert column(out, "double") == ["2", "", "", "", "", "-4"]
    assert [error.split(": ")[:2] for error in column(out, "reach_error") if error] == [
        ["line 5", "not sent"],
        ["line 6", "invalid_params"],
        ["line 7", "tool_failed"],
        ["line 8", "not sent"],
    ]
    assert json.loads(run.out).items() >= {"state": "failed", "total": 6, "succeeded": 2, "failed": 4}.items()


async def test_an_output_feeds_a_tool_that_forbids_additional_properties(scene, numbers, out):
    async def look_up(visit):
        return web.Response(body=b'{"n": 12345678901234567890123, "memo": "=1+1", "price": -0.10}')

    properties = {"id": {"type": "integer"}, "memo": {"type": "string"}, "price": {"type": "number"}}
    first = await scene.tool(look_up, effect="read", params_schema=NUMBERED)
    second = await scene.tool(params_schema={"properties": properties, "additionalProperties": False})
    key = (await scene.agent()).key

    assert (await scene.reach("batch", "run", first.name, numbers, "-o", out, key=key)).code == 0
    run = await scene.reach("batch", "run", second.name, out, "--map", "id=result.n", "--json", key=key)

    assert run.code == 0, run.err
    assert column(out, "memo") == ["'=1+1"] * 5
    assert [visit.body for visit in second.ledger] == [
        b'{"id":12345678901234567890123,"memo":"=1+1","price":-0.10}'
    ] * 5
    assert [row["reach_state_2"] for row in json.loads(run.out)] == ["succeeded"] * 5


async def test_the_same_command_resumes_after_ctrl_c_and_runs_no_write_twice(scene, numbers, out):
    tool, agent = await scene.tool(params_schema=NUMBERED), await scene.agent()
    command = ("batch", "run", tool.name, numbers, "-o", out, "--as", agent.id)
    tool.gate.clear()
    first = await scene.start_reach(*command)
    announcement = await first.stderr.readline()
    await until(lambda: tool.ledger)
    first.send_signal(signal.SIGINT)
    _, said = await first.communicate()
    assert (first.returncode, out.exists()) == (130, False)
    assert b"the batch goes on" in said

    second = await scene.start_reach(*command)
    assert await second.stderr.readline() == announcement
    tool.gate.set()
    await second.communicate()
    assert (second.returncode, column(out, "reach_state")) == (0, ["succeeded"] * 5)
    assert "no row was run again" in (await scene.reach(*command)).err
    assert tool.seen("n") == [0, 1, 2, 3, 4]


async def test_finished_reads_are_called_old_until_a_new_run_is_named(scene, numbers, out):
    tool, agent = await scene.tool(effect="read"), await scene.agent()
    command = ("batch", "run", tool.name, numbers, "-o", out, "--as", agent.id, "--json")
    for extra, ran_before, calls in [((), False, 5), ((), True, 5), (("--again", "2"), False, 10)]:
        run = await scene.reach(*command, *extra)
        assert (json.loads(run.out)["ran_before"], len(tool.ledger)) == (ran_before, calls)
        assert ("may be out of date" in run.err) == ran_before


async def test_a_dry_run_and_an_unusable_output_start_nothing(scene, numbers, tmp_path):
    tool, agent = await scene.tool(params_schema=NUMBERED), await scene.agent()
    command = ("batch", "run", tool.name, numbers, "--as", agent.id)
    numbers.write_text("Count\n007\nmany\n")

    dry = await scene.reach(*command, "--map", "n=count", "--dry-run")
    assert dry.code == 1
    assert dry.out.splitlines()[1].split() == ["Count", "n", "integer"]
    assert '{"n":7}' in dry.out
    assert "line 3: not sent: Count: 'many' is not an integer" in dry.out
    for output, complaint in [(numbers, "is the input"), (tmp_path / "absent" / "out.csv", "cannot write")]:
        assert complaint in (await scene.reach(*command, "--map", "n=count", "-o", output)).err

    real = await scene.reach(*command, "--map", "n=count")
    assert "already ran" not in real.err
    assert tool.seen("n") == [7]


async def test_a_file_with_no_good_row_still_gets_its_output(scene, numbers, out):
    tool, agent = await scene.tool(params_schema=NUMBERED), await scene.agent()
    numbers.write_text("n\nabc\n")
    run = await scene.reach("batch", "run", tool.name, numbers, "-o", out, key=agent.key)
    assert (run.code, column(out, "reach_state")) == (1, ["failed"])


async def test_a_detached_batch_is_cancelled_then_retried_into_the_full_output(scene, numbers, out):
    tool, agent = await scene.tool(params_schema=NUMBERED), await scene.agent()
    tool.gate.clear()
    batch_id = (await scene.reach("batch", "run", tool.name, numbers, "--detach", key=agent.key)).out.strip()
    await until(lambda: tool.ledger)

    so_far = await scene.reach("batch", "results", batch_id, key=agent.key)
    assert so_far.code == 1
    assert json.loads(so_far.out.splitlines()[4]) == {"reach_item": 4, "reach_state": "pending", "reach_error": None}

    assert (await scene.reach("batch", "cancel", batch_id, key=agent.key)).code == 0
    tool.gate.set()
    await scene.reach("batch", "results", batch_id, "--wait", "--input", numbers, "-o", out, key=agent.key)
    assert column(out, "reach_state") == ["succeeded", *["cancelled"] * 4]
    status = await scene.reach("batch", "status", batch_id)
    assert status.out.splitlines()[1].split() == [batch_id, tool.name, "cancelled", "5", "1", "0", "0", "4"]

    retried = await scene.reach("batch", "retry", batch_id, "--input", numbers, "-o", out, key=agent.key)
    assert retried.code == 0, retried.err
    assert column(out, "result.n") == column(out, "n") == list("01234")
    assert tool.seen("n") == [0, 1, 2, 3, 4]

    numbers.write_text("n\n1\n")
    other = await scene.reach("batch", "results", batch_id, "--input", numbers, key=agent.key)
    assert (other.code, other.out) == (1, "")
    assert "does not give the rows of batch" in other.err


async def test_a_stored_result_is_fetched(scene, tmp_path):
    async def report(visit):
        return {"text": "é" * 600_000}

    tool, agent = await scene.tool(report, effect="read"), await scene.agent()
    source = tmp_path / "in.jsonl"
    source.write_text('{"n": 1}\n')
    run = await scene.reach("batch", "run", tool.name, source, key=agent.key)
    assert json.loads(run.out) == {"n": 1, "text": "é" * 600_000, "reach_state": "succeeded", "reach_error": None}


async def test_watching_survives_a_restart_of_the_edge(own_scene, numbers, out):
    scene = await own_scene()
    tool, agent = await scene.tool(), await scene.agent()
    tool.gate.clear()
    run = await scene.start_reach("batch", "run", tool.name, numbers, "-o", out, key=agent.key)
    await run.stderr.readline()
    edge = scene.cluster.edges[0]
    edge.kill()
    assert b"trying again" in await run.stderr.readline()
    tool.gate.set()
    edge.launch()
    await run.communicate()
    assert (run.returncode, column(out, "result.n")) == (0, list("01234"))


async def test_a_terminal_gets_a_progress_bar(scene, numbers, out):
    tool, agent = await scene.tool(), await scene.agent()
    env = clean_env() | {"REACH_URL": scene.cluster.edges[0].url, "REACH_KEY": agent.key, "TERM": "xterm"}
    screen, terminal = pty.openpty()
    os.set_blocking(screen, False)
    shown = bytearray()

    def bar_is_shown():
        with suppress(BlockingIOError):
            shown.extend(os.read(screen, 1 << 16))
        return b"0/5, 0 failed" in shown

    tool.gate.clear()
    arguments = ("batch", "run", tool.name, numbers, "-o", out)
    run = await asyncio.create_subprocess_exec(*REACH, *arguments, env=env, stderr=terminal)
    try:
        await until(bar_is_shown, timeout=8)
    finally:
        tool.gate.set()
        await run.wait()
        os.close(screen)
        os.close(terminal)
    assert run.returncode == 0


def test_the_rate_leaves_out_what_was_done_before_watching_began():
    def batch(**counts):
        return BatchView(batch_id="b", tool_name="t", state="running", total=2000, trace_id="t", **counts)

    pace = Pace()
    pace.describe(batch(succeeded=1000), now=50)
    assert (
        pace.describe(batch(succeeded=1090, failed=10), now=60) == "1,100/2,000, 10 failed, 10.0 rows/s, 0:01:30 left"
    )
    assert pace.describe(batch(succeeded=1100, paused=True), now=70).endswith("paused until the tool is back")
