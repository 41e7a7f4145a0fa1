"""`reach dev` as a user runs it."""

import asyncio
import json
import shlex
import signal
import subprocess

import psutil
import pytest

from tests.harness.cluster import REACH, Process, clean_env
from tests.harness.tool import FakeTool
from tests.harness.waiting import until

pytestmark = pytest.mark.faults


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def test_it_leaves_no_child_and_finds_its_data_again(tmp_path):
    tool = await FakeTool().start()
    tools = [{"name": name, "endpoint": tool.url, "effect": name} for name in ("read", "write")]
    (tmp_path / "reach.json").write_text(json.dumps({"tools": tools, "agents": [{"agent_id": "a", "allow": ["*"]}]}))
    env = clean_env() | {"REACH_DATA_DIR": str(tmp_path / "data")}

    async def reach(*arguments, code=0, **more_env):
        run = await asyncio.to_thread(
            subprocess.run, [*REACH, *arguments], env=env | more_env, capture_output=True, text=True
        )
        assert run.returncode == code, run.stderr
        return run.stdout or run.stderr

    processes = [Process(["dev", "-f", str(tmp_path / "reach.json")], env, tmp_path / "dev.log")]
    try:
        dev = await asyncio.to_thread(processes[0].wait_until_ready)
        key = (await reach("agent", "key", "a")).strip()
        first = await reach("call", "write", '{"n": 1}', "--request-id", "r", "--json", REACH_KEY=key)
        assert "in use" in await reach("dev", "--port", "0", code=1)

        settings = dict(shlex.split(line)[0].split("=", 1) for line in (await reach("env")).splitlines())
        processes.append(Process(["edge"], clean_env() | settings, tmp_path / "edge.log"))
        edge = await asyncio.to_thread(processes[1].wait_until_ready)
        assert json.loads(await reach("call", "read", '{"n": 2}', REACH_URL=edge.url, REACH_KEY=key)) == {"n": 2}

        for stop in (signal.SIGKILL, signal.SIGINT):
            children = psutil.Process(dev.popen.pid).children(recursive=True)
            assert len(children) >= 2
            dev.popen.send_signal(stop)
            assert await asyncio.to_thread(dev.popen.wait, 40) == (0 if stop == signal.SIGINT else -stop)
            await until(lambda children=children: all(map(is_gone, children)))
            dev = Process(["dev"], env, dev.log, dev.port)
            processes.append(dev)
            await asyncio.to_thread(dev.wait_until_ready)
            assert await reach("call", "write", '{"n": 1}', "--request-id", "r", "--json", REACH_KEY=key) == first
            await reach("call", "read", '{"n": 2}', "--as", "a")
        assert tool.seen("n").count(1) == 1  # the read just before the kill may have run again; the write must not
        assert "Traceback" not in dev.log.read_text()
    finally:
        for process in processes:
            process.kill()
        await tool.stop()
