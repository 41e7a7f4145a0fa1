"""The docs name what the code has, and their examples run."""

import asyncio
import re
import sys
from pathlib import Path

from prometheus_client.metrics import MetricWrapperBase

from agent_reach.errors import HTTP_STATUS
from reach_core import metrics
from reach_core.model.definitions import Agent, Tool
from reach_core.settings import Settings
from tests.harness.cluster import clean_env

ROOT = Path(__file__).parents[2]


def page(name):
    return (ROOT / name).read_text("utf-8")


def blocks(name, language):
    return re.findall(rf"```{language}\n(.*?)```", page(name), re.S)


def test_the_reference_pages_are_complete():
    declared = [each.describe()[0].name for each in vars(metrics).values() if isinstance(each, MetricWrapperBase)]
    for name, wanted in {
        "docs/operations.md": [*(f"`REACH_{field.upper()}`" for field in Settings.model_fields), *declared],
        "docs/calls.md": [f"`{code}`" for code in HTTP_STATUS],
        "docs/tools.md": [f"`{field}`" for field in (*Tool.model_fields, *Agent.model_fields)],
    }.items():
        assert [each for each in wanted if each not in page(name)] == []


def test_every_link_leads_to_a_file():
    for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        links = re.findall(r"\]\((?!http)([^)#]+)", path.read_text("utf-8"))
        assert [link for link in links if not (path.parent / link).exists()] == [], path


async def test_the_examples_run(scene):
    for manifest in (blocks("docs/tools.md", "yaml")[0], blocks("README.md", "yaml")[0]):
        applied = await scene.reach("apply", "-f", "-", "--dry-run", stdin=manifest.encode())
        assert applied.code == 0, applied.err
    tool, agent = await scene.tool(effect="read"), await scene.agent()
    for program in blocks("docs/sdk.md", "python") + blocks("README.md", "python"):
        for old, new in (
            ("http://127.0.0.1:7443", scene.cluster.edges[0].url),
            ("assistant", agent.id),
            ("weather.query", tool.name),
        ):
            program = program.replace(old, new)
        env = clean_env() | {"REACH_KEY": agent.key}
        process = await asyncio.create_subprocess_exec(sys.executable, "-c", program, env=env, stdout=-1)
        assert (await process.communicate())[0] == b"{'city': 'Oslo'}\n"
        assert process.returncode == 0
