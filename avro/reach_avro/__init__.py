"""The Avro schemas of the Kafka topics, and a codec for each."""

from reach_avro.codec import Codec, UndecodableRecord, schema_versions

CALL = Codec(schema_versions("call"))
AUDIT = Codec(schema_versions("audit"))
EVENT = Codec(schema_versions("event"))
REGISTRY_CHANGE = Codec(schema_versions("registry_change"))
DEAD_LETTER = Codec(schema_versions("dead_letter"))

__all__ = ["AUDIT", "CALL", "DEAD_LETTER", "EVENT", "REGISTRY_CHANGE", "Codec", "UndecodableRecord", "schema_versions"]
