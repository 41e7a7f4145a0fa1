"""`reach apply`: bring the registry in line with a file."""

import asyncio
import sys
from pathlib import Path
from typing import Annotated

import msgspec
from cyclopts import Parameter

from reach_cli.client import connect
from reach_cli.manifest import Applied, apply_manifest, read_manifest
from reach_cli.output import AsJson, print_json, printable


def apply(
    *,
    file: Annotated[Path, Parameter(name=("--file", "-f"), allow_leading_hyphen=True)],
    dry_run: Annotated[bool, Parameter(negative=())] = False,
    prune: Annotated[bool, Parameter(negative=())] = False,
    as_json: AsJson = False,
) -> None:
    """Create and update the tools, agents and subscriptions of a file: all of them, or none.

    Parameters
    ----------
    file
        YAML or JSON; - reads standard input.
    dry_run
        Show what would change, and change nothing.
    prune
        Also delete those that earlier files declared and this one does not.
    """
    manifest = read_manifest(file)

    async def send() -> Applied:
        async with connect() as api:
            return await apply_manifest(api, manifest, dry_run=dry_run, prune=prune)

    applied = asyncio.run(send())
    if as_json:
        print_json(applied)
    else:
        print_applied(applied, dry_run=dry_run)


def print_applied(applied: Applied, *, dry_run: bool = False) -> None:
    for change in applied.changes:
        print(printable(f"{change.action} {change.kind} {change.name}"))
        if change.action == "update":
            for field, (old, new) in change.fields.items():
                print(printable(f"    {field}: {_one_line(old)} -> {_one_line(new)}"))
    for warning in applied.warnings:
        print(f"warning: {printable(warning)}", file=sys.stderr)
    if dry_run:
        print(f"{len(applied.changes)} to change, {applied.unchanged} unchanged; this dry run applied nothing")
    else:
        print(f"{len(applied.changes)} changed, {applied.unchanged} unchanged; registry version {applied.version}")


def _one_line(value: msgspec.Raw) -> str:
    return msgspec.json.format(bytes(value), indent=0).decode()
