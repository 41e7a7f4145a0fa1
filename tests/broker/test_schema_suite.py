"""The JSON Schema Test Suite's required cases, applied as tools and sent as calls."""

import json
import os
from pathlib import Path

import pytest

pytestmark = pytest.mark.conformance
DIALECTS = {"draft2020-12": {}, "draft7": {"$schema": "http://json-schema.org/draft-07/schema#"}}


def needs_a_remote_document(file, group):
    if file.name == "dynamicRef.json":
        return any(name in json.dumps(group["schema"]) for name in ("tree.json", "extendible-dynamic", "detached-"))
    return file.name in ("refRemote.json", "vocabulary.json")


@pytest.mark.parametrize("draft", DIALECTS)
async def test_every_required_case_gets_its_verdict(scene, draft):
    files = sorted((Path(os.environ["JSON_SCHEMA_SUITE"]) / draft).glob("*.json"))
    assert files, "set JSON_SCHEMA_SUITE to the suite's tests folder"
    tool, agent = await scene.tool(effect="read", path="direct"), await scene.agent()
    wrong, judged, refused = [], 0, 0
    for file in files:
        for group in json.loads(file.read_text("utf-8")):
            schema = DIALECTS[draft] | group["schema"] if isinstance(group["schema"], dict) else group["schema"]
            manifest = {"tools": [tool.definition | {"params_schema": schema}]}
            applied = await scene.operator.post("/v1/admin/apply", {"manifest": manifest})
            if applied.status != (400 if needs_a_remote_document(file, group) else 200):
                wrong.append((file.name, group["description"], applied.body))
            if applied.status != 200:
                refused += len(group["tests"])
                continue
            for case in group["tests"]:
                judged += 1
                answer = await agent.post("/v1/calls", {"tool_name": tool.name, "params": case["data"]})
                if answer.status != (200 if case["valid"] else 422):
                    wrong.append((file.name, group["description"], case["description"], answer.body))
    print(f"{draft}: {judged} cases judged, {refused} in schemas refused for their remote references")
    assert wrong == []
