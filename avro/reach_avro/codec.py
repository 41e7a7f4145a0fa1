"""Avro single-object encoding: two marker bytes, the writer schema's fingerprint, then the record.

A schema that has been released is never edited. A change is a new file, `NAME.v2.avsc`, that can read the old ones.
"""

import io
import json
from collections.abc import Mapping
from importlib.resources import files
from itertools import count, takewhile
from typing import Any, cast

from fastavro import parse_schema, schemaless_reader, schemaless_writer
from fastavro.schema import fingerprint, to_parsing_canonical_form

MARKER = b"\xc3\x01"
_NULL = ("null", None)
HEADER_SIZE = len(MARKER) + 8


class UndecodableRecord(ValueError):
    """The bytes are not a record of any known version of the schema."""


class Codec:
    """Writes the last of `versions` and reads them all."""

    def __init__(self, versions: list[dict[str, Any]]) -> None:
        self._by_header = {_header(schema): parse_schema(schema) for schema in versions}
        self._header = _header(versions[-1])
        self._schema = self._by_header[self._header]
        self._optional = [
            (field["name"], kind["type"] if isinstance(kind := field["type"][1], dict) else kind)
            for field in versions[-1]["fields"]
            if isinstance(field["type"], list)
        ]

    def encode(self, record: Mapping[str, Any]) -> bytes:
        # Naming each union's branch spares fastavro from trying them in turn, which is half of its work.
        record = dict(record)
        for name, branch in self._optional:
            record[name] = _NULL if (value := record.get(name)) is None else (branch, value)
        out = io.BytesIO()
        out.write(self._header)
        schemaless_writer(out, self._schema, record)
        return out.getvalue()

    def decode(self, value: bytes) -> dict[str, Any]:
        source = io.BytesIO(value)
        header = source.read(HEADER_SIZE)
        writer = self._by_header.get(header)
        if writer is None:
            raise UndecodableRecord(f"no known schema has the header {header.hex()}")
        try:
            record = schemaless_reader(source, writer, None if writer is self._schema else self._schema)
        except (EOFError, IndexError, ValueError, OverflowError, MemoryError) as error:
            raise UndecodableRecord(f"the record does not fit its schema: {error!r}") from error
        return cast(dict[str, Any], record)


def schema_versions(name: str) -> list[dict[str, Any]]:
    paths = (files("reach_avro") / "schemas" / f"{name}.v{version}.avsc" for version in count(1))
    return [json.loads(path.read_text("utf-8")) for path in takewhile(lambda path: path.is_file(), paths)]


def _header(schema: dict[str, Any]) -> bytes:
    return MARKER + bytes.fromhex(fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO"))
