"""Files of tools and agents: reading one as it is written, and applying it. The broker judges what it says."""

import json
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import msgspec
import yaml

from agent_reach.api import Api
from agent_reach.errors import ReachError
from reach_cli.errors import CommandError
from reach_cli.output import printable

MAX_DEPTH = 64
MAX_REPEATED_CHARACTERS = 64 * 1024 * 1024

_CONSTANTS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_NUMBER = re.compile(
    r"(?P<json>-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?)"
    r"|(?P<bare_fraction>-?\.[0-9]+([eE][-+]?[0-9]+)?)"
    r"|(?P<not_finite>[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN))"
    r"|(?P<yaml_only>0x[0-9a-fA-F]+|0o[0-7]+|[-+]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?)"
)
_TEXT_TAGS = ("!", "tag:yaml.org,2002:str")
_JSON_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"|[][{}\n]|[^][{}\s,:]+')


class Change(msgspec.Struct):
    kind: str
    name: str
    action: Literal["create", "update", "delete"]
    fields: dict[str, tuple[msgspec.Raw, msgspec.Raw]] = {}


class Applied(msgspec.Struct):
    version: int
    changes: list[Change]
    unchanged: int
    warnings: list[str] = []


class _Mapping(dict[str, Any]):
    lines: dict[str, int]


class _Sequence(list[Any]):
    lines: list[int]


class _Mistake(Exception):
    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


@dataclass(frozen=True)
class Manifest:
    """A file's content, with numbers as `msgspec.Raw` so that `version: 1.10` keeps its spelling."""

    name: str
    document: dict[str, Any]

    def describe(self, path: Sequence[str | int], message: str) -> str:
        """Place a problem at its field, or at the nearest thing around it that the file has."""
        value: Any = self.document
        line = 1
        for step in path:
            try:
                line, value = value.lines[step], value[step]
            except (AttributeError, LookupError, TypeError):
                break
        field = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).removeprefix(".")
        return printable(": ".join(filter(None, (f"{self.name}:{line}", field, message))))


async def apply_manifest(api: Api, manifest: Manifest, *, dry_run: bool = False, prune: bool = False) -> Applied:
    """Apply all of a manifest, or none of it and raise `CommandError` with the place of every mistake."""
    body = {"manifest": manifest.document, "dry_run": dry_run, "prune": prune}
    try:
        return await api.request("POST", "/v1/admin/apply", Applied, json=body)
    except ReachError as error:
        if not (problems := (error.details or {}).get("problems")):
            raise
        mistakes = [manifest.describe(problem["path"], problem["message"]) for problem in problems]
        raise CommandError("\n".join(["nothing was applied", *mistakes])) from None


def read_manifest(path: Path) -> Manifest:
    """Read YAML or JSON from a file, or from standard input when `path` is `-`."""
    from_stdin = path == Path("-")
    name = "<stdin>" if from_stdin else str(path)
    try:
        text = (sys.stdin.buffer.read() if from_stdin else path.read_bytes()).decode("utf-8-sig")
        return Manifest(name, _Builder(_events(text, must_be_json=path.suffix.lower() == ".json")).document())
    except OSError as error:
        raise CommandError(f"cannot read {name}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line, message = error.object.count(b"\n", 0, error.start) + 1, "this is not UTF-8; save the file as UTF-8"
    except json.JSONDecodeError as error:
        line, message = error.lineno, f"not valid JSON at column {error.colno}: {error.msg}"
    except yaml.MarkedYAMLError as error:
        line, message = _explain_syntax(error, text)
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        message = f"remove the control character U+{error.character:04X}, and save the file as UTF-8"
    except _Mistake as error:
        line, message = error.line, str(error)
    raise CommandError(printable(f"{name}:{line}: {message}"))


def _explain_syntax(error: yaml.MarkedYAMLError, text: str) -> tuple[int, str]:
    assert error.problem_mark
    mark = error.problem_mark
    message = f"not valid YAML at column {mark.column + 1}: {error.problem}"
    if error.context_mark and error.context_mark.line != mark.line:
        message += f" ({error.context} from line {error.context_mark.line + 1})"
    lines = text.split("\n")
    if "\t" in "".join(lines[mark.line : mark.line + 1])[: mark.column + 1]:
        message += "; indent with spaces, not tabs"
    for number in range(max(0, mark.line - 1), min(len(lines), mark.line + 1)):
        if "\N{NO-BREAK SPACE}" in lines[number]:
            message += f"; line {number + 1} has a no-break space, which YAML does not count as a space"
    return mark.line + 1, message


def _events(text: str, *, must_be_json: bool) -> Iterator[Any]:
    """JSON is read apart, because the YAML parser refuses some of it, such as surrogate pairs."""
    try:
        json.loads(text, parse_int=str)
    except json.JSONDecodeError:
        if must_be_json:
            raise
        return iter(yaml.CSafeLoader(text).get_event, None)
    except RecursionError:
        pass  # The builder's own depth limit names the line.
    return _json_events(text)


def _json_events(text: str) -> Iterator[yaml.Event]:
    mark = yaml.Mark("", 0, 0, 0, None, 0)
    for match in _JSON_TOKEN.finditer(text):
        token = match[0]
        if token == "\n":
            mark = yaml.Mark("", 0, mark.line + 1, 0, None, 0)
        elif token == "{":
            yield yaml.MappingStartEvent(None, None, True, mark)
        elif token == "[":
            yield yaml.SequenceStartEvent(None, None, True, mark)
        elif token in ("}", "]"):
            yield yaml.CollectionEndEvent(mark)
        elif token in ("NaN", "Infinity", "-Infinity"):
            raise _Mistake(mark.line + 1, f"{token} is not a number that JSON has")
        elif token.startswith('"'):
            try:
                yield yaml.ScalarEvent(None, None, (False, True), msgspec.json.decode(token), mark, style='"')
            except msgspec.DecodeError:
                raise _Mistake(mark.line + 1, "a \\u escape here is half of a surrogate pair") from None
        else:
            yield yaml.ScalarEvent(None, None, (True, False), token, mark)


class _Builder:
    """Builds values from parser events. PyYAML's own builder follows YAML 1.1, where `no` is false and `1:30` is 90."""

    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._characters = 0
        self._repeated_characters = 0
        self._deepest = 0

    def document(self) -> _Mapping:
        document, line = None, 1
        for event in self._events:
            if not isinstance(event, yaml.NodeEvent) or (value := self._value(event, 0)) is None:
                continue
            if document is not None:
                raise _Mistake(_line(event), "a second document starts here; remove the `---` and join the two")
            document, line = value, _line(event)
        if document is None:
            raise _Mistake(1, "the file is empty; expected `tools:` or `agents:`")
        if not isinstance(document, _Mapping):
            raise _Mistake(line, "expected `tools:` or `agents:` at the top of the file")
        return document

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._repeat(event, depth)
        if event.anchor is None:
            return self._build(event, depth)
        characters, deepest, self._deepest = self._characters, self._deepest, depth
        value = self._build(event, depth)
        self._anchors[event.anchor] = value, self._characters - characters, self._deepest - depth
        self._deepest = max(deepest, self._deepest)
        return value

    def _repeat(self, alias: Any, depth: int) -> Any:
        if alias.anchor not in self._anchors:
            raise _Mistake(_line(alias), f"*{alias.anchor} names no anchor that ends before it; quote it if it is text")
        value, characters, height = self._anchors[alias.anchor]
        self._descend(alias, depth + height)
        self._characters += characters
        self._repeated_characters += characters
        if self._repeated_characters > MAX_REPEATED_CHARACTERS:
            raise _Mistake(_line(alias), f"aliases expand to more than {MAX_REPEATED_CHARACTERS >> 20} MiB")
        return value

    def _descend(self, event: Any, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise _Mistake(_line(event), f"values are nested more than {MAX_DEPTH} deep")
        self._deepest = max(self._deepest, depth)

    def _build(self, event: Any, depth: int) -> Any:
        is_scalar = isinstance(event, yaml.ScalarEvent)
        if event.tag and not (is_scalar and event.tag in _TEXT_TAGS):
            raise _Mistake(_line(event), f"the tag {event.tag} has no meaning here; remove it, or quote the text")
        self._characters += 4 + (len(event.value) if is_scalar else 0)
        if is_scalar:
            return event.value if event.style or event.tag else _plain_value(event)
        self._descend(event, depth + 1)
        return self._mapping(depth + 1) if isinstance(event, yaml.MappingStartEvent) else self._sequence(depth + 1)

    def _sequence(self, depth: int) -> _Sequence:
        items = _Sequence()
        items.lines = []
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            items.lines.append(_line(event))
            items.append(self._value(event, depth))
        return items

    def _mapping(self, depth: int) -> _Mapping:
        fields = _Mapping()
        fields.lines = {}
        bases: list[Any] = []
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise _Mistake(_line(event), "a key must be text; quote a value that starts with { or [")
            key, line = event.value, _line(event)
            if key in fields:
                raise _Mistake(line, f"{key} is given twice, first on line {fields.lines[key]}")
            self._characters += 4 + len(key)
            value = self._value(next(self._events), depth)
            if key == "<<" and not event.style:
                if bases:
                    raise _Mistake(line, "<< is given twice; merge several as <<: [*first, *second]")
                bases = value if isinstance(value, list) else [value]
                if not all(isinstance(base, _Mapping) for base in bases):
                    raise _Mistake(line, "<< takes a mapping, or a list of mappings")
            else:
                fields[key], fields.lines[key] = value, line
        for base in bases:
            for key in base:
                if key not in fields:
                    fields[key], fields.lines[key] = base[key], base.lines[key]
        return fields


def _plain_value(event: Any) -> Any:
    """An unquoted scalar by YAML 1.2's core schema, except that digits with a leading zero stay text."""
    text: str = event.value
    if text in _CONSTANTS:
        return _CONSTANTS[text]
    if not (number := _NUMBER.fullmatch(text)):
        return text
    if number["json"]:
        return msgspec.Raw(text)
    if number["bare_fraction"]:
        return msgspec.Raw(text.replace(".", "0."))
    if number["not_finite"]:
        raise _Mistake(_line(event), f"{text} is not a number that JSON has; quote it if it is text")
    # As a number, the phone number +4930123 would lose its sign; as text, 0x10 would not be 16.
    raise _Mistake(_line(event), f"{text} could be a number or text; write it in plain decimal digits, or quote it")


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1
