"""A manifest is read as it is written, or refused with its line."""

import json
from pathlib import Path

import msgspec
import pytest

from reach_cli.errors import CommandError
from reach_cli.manifest import Manifest, read_manifest


def read(folder: Path, content: str | bytes, name: str = "reach.yaml") -> Manifest:
    path = folder / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_manifest(path)


def sent(manifest: Manifest) -> str:
    return msgspec.json.encode(manifest.document).decode()


@pytest.mark.parametrize(
    ("written", "as_json"),
    [
        *((text, f'"{text}"') for text in ("no", "on", "Yes", "2024-01-31", "1:30", "007", "1_000", "1.2.0", "=")),
        *((number, number) for number in ("1e3", "1.10", "-0.5", "123456789012345678901234567890")),
        (".5", "0.5"),
        ("True", "true"),
        ("~", "null"),
        ("", "null"),
        ("'12'", '"12"'),
        ("!!str 12", '"12"'),
        ("|\n  true", '"true\\n"'),
        ("{200: a, null: b}", '{"200":"a","null":"b"}'),
    ],
)
def test_scalars_keep_their_meaning(tmp_path, written, as_json):
    assert sent(read(tmp_path, f"value: {written}\n")) == f'{{"value":{as_json}}}'


def test_own_keys_outrank_merged_ones_and_earlier_merges_outrank_later(tmp_path):
    manifest = read(tmp_path, "a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {x: 3, <<: [*a, *b]}\n")
    assert json.loads(sent(manifest))["c"] == {"x": 3, "y": 1, "z": 2}


@pytest.mark.parametrize("name", ["reach.json", "reach.yaml"])
def test_json_that_yaml_parsers_refuse_is_read(tmp_path, name):
    manifest = read(tmp_path, '\ufeff\t{\n\t"face"\n: "\\ud83d\\ude00", "list": [1.10, "", "a\u2028b", {}]}', name)
    assert sent(manifest) == '{"face":"😀","list":[1.10,"","a\u2028b",{}]}'


BOMB = "a0: &a0 [lol]\n" + "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]\n" for n in range(1, 12))
TOWER = "a0: &a0 []\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 2000))


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("r.yaml", "tools: []\nagents: []\ntools: []", "3: tools is given twice, first on line 1"),
        ("r.json", '{"tools": [],\n"tools": []}', "2: tools is given twice"),
        ("r.yaml", "tools: []\n---\nagents: []", "3: a second document"),
        ("r.yaml", "a: 1\nb: .nan", "2: .nan is not a number"),
        ("r.json", '{"a":\nNaN}', "2: NaN is not a number"),
        ("r.yaml", "phone: +4930123", r"1: \+4930123 could be a number or text"),
        ("r.yaml", "a: !env HOME", "1: the tag !env"),
        ("r.yaml", "url: {{host}}", "1: a key must be text"),
        ("r.yaml", "a: &a [*a]", r"1: \*a names no anchor"),
        ("r.yaml", "a: {<<: 3}", "1: << takes a mapping"),
        ("r.yaml", "tools:\n\t- name: a", "2: .*indent with spaces"),
        ("r.yaml", "a:\u00a01\nb: 2", "2: .*line 1 has a no-break space"),
        ("r.yaml", "a: 1\nb: \x1b", "2: remove the control character U\\+001B"),
        ("r.yaml", "a: 1\nb: Zürich".encode("cp1252"), "2: this is not UTF-8"),
        ("r.yaml", "# nothing\n", "1: the file is empty"),
        ("r.yaml", "- name: a", "1: expected `tools:`"),
        ("r.json", '{"a": 1,\n}', "[12]: not valid JSON"),
        ("r.json", '{"a": "\\ud83d"}', "1: .*half of a surrogate pair"),
        pytest.param("r.json", "[" * 100_000, "1: values are nested", id="deep"),
        pytest.param("r.yaml", BOMB, "8: aliases expand", id="bomb"),
        pytest.param("r.yaml", TOWER, "64: values are nested", id="tower"),
    ],
)
def test_a_doubtful_file_is_refused_with_its_line(tmp_path, name, content, complaint):
    with pytest.raises(CommandError, match=f"{name}:{complaint}"):
        read(tmp_path, content, name)


@pytest.mark.parametrize(
    ("path", "place"),
    [
        (["tools", 1, "name"], ":5: tools[1].name: wrong"),
        (["tools", 1, "timeout_ms"], ":3: tools[1].timeout_ms: wrong"),
        (["tools", 1, "auth", "mode"], ":4: tools[1].auth.mode: wrong"),
        (["tools", 0, "name", 0], ":2: tools[0].name[0]: wrong"),
        ([], ":1: wrong"),
    ],
)
def test_a_problem_is_placed_at_its_field_or_the_nearest_around_it(tmp_path, path, place):
    manifest = read(tmp_path, "tools:\n  - name: a\n    <<: &base {timeout_ms: 1}\n  - <<: *base\n    name: b\n")
    assert manifest.describe(path, "wrong") == manifest.name + place


def tool_yaml(name: str, *fields: str) -> bytes:
    return "\n    ".join([f"tools:\n  - name: {name}", "endpoint: http://127.0.0.1:9/", *fields]).encode()


async def test_apply_keeps_a_version_s_spelling_and_a_dry_run_only_shows_the_difference(scene):
    name = f"{scene.space}.tool"
    created = await scene.reach("apply", "-f", "-", "--json", stdin=tool_yaml(name, "version: 1.10"))
    assert [(change["action"], change["name"]) for change in json.loads(created.out)["changes"]] == [("create", name)]

    dry = await scene.reach("apply", "-f", "-", "--dry-run", stdin=tool_yaml(name, "version: 1.20"))
    assert dry.out.splitlines()[:2] == [f"update tool {name}", '    version: "1.10" -> "1.20"']
    assert (await scene.operator.get(f"/v1/tools/{name}")).json["version"] == "1.10"


async def test_apply_reports_every_mistake_with_its_file_line_and_field(scene, tmp_path):
    path = tmp_path / "reach.yaml"
    path.write_bytes(tool_yaml(f"{scene.space}.tool", "timeout_ms: soon", "efect: read"))
    run = await scene.reach("apply", "-f", path)
    assert run.code == 1
    assert f"{path}:4: tools[0].timeout_ms: " in run.err
    assert f"{path}:5: tools[0].efect: " in run.err
