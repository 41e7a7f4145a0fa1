"""The codec, and the rules by which schemas may change."""

import io
import json
from importlib.resources import files

import fastavro
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import asdict

from reach_avro import AUDIT, CALL, Codec, UndecodableRecord, schema_versions
from reach_core.model.audit import AuditRecord
from reach_core.model.call import Call

RELEASED_FINGERPRINTS = {
    "audit.v1.avsc": "39bd7d88ea4cd46a",
    "call.v1.avsc": "adb2a845be8235ff",
    "dead_letter.v1.avsc": "68fb647a14c08f13",
    "event.v1.avsc": "49b0bef4ca3ed20f",
    "registry_change.v1.avsc": "ddf1e68139f2bc97",
}
SAMPLES = {"string": st.text(), "long": st.integers(-(2**63), 2**63 - 1), "int": st.integers(0, 99), "null": st.none()}
SAMPLES |= {"boolean": st.booleans(), "bytes": st.binary()}


def values(kind):
    if isinstance(kind, list):
        return st.one_of(map(values, kind))
    return st.lists(values(kind["items"]), max_size=3) if isinstance(kind, dict) else SAMPLES[kind]


def records(schema):
    return st.fixed_dictionaries({field["name"]: values(field["type"]) for field in schema["fields"]})


@pytest.mark.parametrize(("name", "codec", "struct"), [("call", CALL, Call), ("audit", AUDIT, AuditRecord)])
@given(data=st.data())
def test_a_record_comes_back_as_it_was_and_any_avro_reader_can_read_it(name, codec, struct, data):
    schema = schema_versions(name)[-1]
    record = data.draw(records(schema))
    encoded = codec.encode(asdict(struct(**record)))
    assert codec.decode(encoded) == fastavro.schemaless_reader(io.BytesIO(encoded[10:]), schema) == record
    assert set(record) == set(struct.__struct_fields__)


@given(records(schema_versions("call")[-1]), st.integers(0, 200), st.binary(max_size=20))
def test_damaged_bytes_decode_or_raise_one_error(record, cut, junk):
    try:
        assert CALL.decode(CALL.encode(record)[:cut] + junk).keys() == record.keys()
    except UndecodableRecord as error:
        assert "schema" in str(error)


def test_no_released_schema_has_been_edited():
    for path in (files("reach_avro") / "schemas").iterdir():
        canonical = fastavro.schema.to_parsing_canonical_form(json.loads(path.read_text()))
        assert fastavro.schema.fingerprint(canonical, "CRC-64-AVRO") == RELEASED_FINGERPRINTS[path.name]


@pytest.mark.parametrize("name", ["call", "audit", "event", "registry_change", "dead_letter"])
@given(data=st.data())
def test_a_later_version_reads_every_earlier_one(name, data):
    versions = schema_versions(name)
    added = {"name": "added_later", "type": ["null", "string"], "default": None}
    future = Codec([*versions, versions[-1] | {"fields": [*versions[-1]["fields"], added]}])
    for version in versions:
        record = data.draw(records(version))
        assert (record | {"added_later": None}).items() <= future.decode(Codec([version]).encode(record)).items()
