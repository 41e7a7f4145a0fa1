"""The commands, as subprocesses."""

import json
import subprocess
import sys

from reach_cli.manifest import read_manifest
from tests.harness.cluster import REACH, clean_env


def run_alone(*arguments, cwd=None, **env):
    return subprocess.run([*REACH, *arguments], env=clean_env() | env, cwd=cwd, capture_output=True, text=True)


async def test_call_prints_the_result_or_fails_with_the_error(scene):
    tool, agent = await scene.tool(params_schema={"required": ["n"]}), await scene.agent()
    good = await scene.reach("call", tool.name, "-", "--as", agent.id, stdin=b'{"n": 1.0, "big": 99999999999999999999}')
    assert (good.code, good.out) == (0, '{\n  "n": 1.0,\n  "big": 99999999999999999999\n}\n')
    bad = await scene.reach("call", tool.name, "--json", key=agent.key)
    assert (bad.code, json.loads(bad.out)["error"]["code"]) == (1, "invalid_params")
    assert "--as" in (await scene.reach("call", tool.name, '{"n": 1}')).err
    assert "must be JSON" in (await scene.reach("call", tool.name, "n=1", key=agent.key)).err
    assert len(tool.ledger) == 1


async def test_tools_agents_and_keys(scene):
    tool, agent = await scene.tool(description="first\n\x1b[2Jsecond"), await scene.agent()
    key = (await scene.reach("agent", "key", agent.id)).out.removesuffix("\n")
    listing = (await scene.reach("tool", "ls", key=key)).out
    assert listing.splitlines()[1].split() == [tool.name, "write", "first", "[2Jsecond"]
    assert json.loads((await scene.reach("tool", "show", tool.name)).out)["endpoint"] == tool.url
    assert (await scene.reach("key", "revoke", key.split("_")[1])).code == 0
    assert [(await agent.call(tool)).status, (await scene.reach("tool", "ls", key=key)).code] == [200, 1]
    assert (await scene.reach("agent", "revoke", agent.id)).code == 0
    agents = json.loads((await scene.reach("agent", "ls", "--json")).out)
    assert [(each["revoked"], each["keys"]) for each in agents if each["agent_id"] == agent.id] == [(True, 0)]


async def test_doctor_finds_a_healthy_cluster_well_and_names_a_missing_role(own_scene):
    scene = await own_scene(streams=0)
    unwell = await scene.reach("doctor", "--json")
    assert (unwell.code, [each["check"] for each in json.loads(unwell.out) if each["result"] != "ok"]) == (
        1,
        ["streams"],
    )
    scene.cluster.launch("streams").wait_until_ready()
    assert (await scene.reach("doctor")).code == 0


async def test_init_writes_a_file_that_applies_and_never_overwrites_one(scene, tmp_path):
    assert [run_alone("init", cwd=tmp_path).returncode for _ in range(2)] == [0, 1]
    assert read_manifest(tmp_path / "reach.yaml")
    assert "weather.query" in (await scene.reach("apply", "-f", tmp_path / "reach.yaml", "--dry-run")).out
    again = run_alone("init", **scene.cluster.settings_env)
    assert (again.returncode, again.stdout) == (0, "")


def test_a_role_explains_why_it_cannot_start(cluster, tmp_path):
    settings, taken = cluster.settings_env, str(cluster.edges[0].port)
    for run, reason in (
        (run_alone("edge"), "REACH_KAFKA_BOOTSTRAP"),
        (run_alone("edge", "--port", taken, **settings), "--port"),
        (run_alone("edge", "--port", taken, **settings, REACH_HOST="0.0.0.0"), "REACH_TLS_CERT"),
        (run_alone("tool", "ls", cwd=tmp_path), "reach dev"),
    ):
        assert run.returncode == 1 and reason in run.stderr and "Traceback" not in run.stderr


def test_client_commands_load_no_server_code():
    program = (
        "import importlib, sys; from reach_cli.main import COMMANDS\n"
        "for target, _ in COMMANDS.values(): importlib.import_module('reach_cli.commands.' + target.split(':')[0])\n"
        "print({'reach_core', 'pydantic', 'pyreqwest', 'uvloop', 'confluent_kafka', 'filelock'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "set()\n"


def test_the_demo(services):
    demo = run_alone("demo")
    assert demo.returncode == 0, demo.stderr
    for expected in ("'celsius': 12", "ledger: 1\n", "forbidden", "outcome_unknown", "verified", "1999 succeeded"):
        assert expected in demo.stdout
