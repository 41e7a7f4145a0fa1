"""Whether Kafka and Redis are set up to keep what they acknowledge, which every promise rests on."""

from typing import Literal

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient, ConfigResource  # type: ignore[attr-defined]
from msgspec import Struct
from redis.exceptions import RedisError, ResponseError

from reach_core.settings import Settings
from reach_core.store.kafka import MAX_RECORD_BYTES, TOPICS, client_config, topic_name
from reach_core.store.redis import connect_redis

TIMEOUT = 3.0


class Finding(Struct):
    check: str
    result: Literal["ok", "warning", "unsafe", "down"]
    message: str


def verdict(check: str, passed: bool, found: str, remedy: str) -> Finding:
    return Finding(check, "ok", found) if passed else Finding(check, "unsafe", f"{found}; {remedy}")


async def check_redis(settings: Settings) -> list[Finding]:
    try:
        async with connect_redis(settings) as redis:
            info = await redis.info()
            try:
                sync = (await redis.config_get("appendfsync"))["appendfsync"]
            except ResponseError:  # managed services often hide CONFIG
                sync = None
    except RedisError as error:
        return [Finding("redis", "down", f"{error} Check REACH_REDIS_URL.")]
    version, policy = str(info["redis_version"]), info["maxmemory_policy"]
    findings = [
        verdict("redis", int(version.partition(".")[0]) >= 7, f"version {version}", "7 or later is needed"),
        verdict("redis eviction", policy == "noeviction", f"maxmemory-policy is {policy}", "set it to noeviction"),
    ]
    if info["aof_enabled"] and sync is None:
        return [*findings, Finding("redis persistence", "warning", "cannot read appendfsync; it must be always")]
    found = f"appendfsync is {sync}" if info["aof_enabled"] else "appendonly is no"
    remedy = "set appendonly yes and appendfsync always, or a crash can let a write run twice"
    return [*findings, verdict("redis persistence", info["aof_enabled"] and sync == "always", found, remedy)]


def check_kafka(settings: Settings) -> list[Finding]:
    """Blocks."""
    admin = AdminClient(client_config(settings))
    try:
        cluster = admin.list_topics(timeout=TIMEOUT)
        findings = [Finding("kafka", "ok", f"brokers: {len(cluster.brokers)}")]
        for name in (topic_name(settings, topic) for topic in TOPICS):
            if name not in cluster.topics or not cluster.topics[name].partitions:
                findings.append(Finding(name, "down", "the topic is missing; `reach init` creates it"))
                continue
            [described] = admin.describe_configs([ConfigResource("topic", name)], request_timeout=TIMEOUT).values()
            config = {key: entry.value for key, entry in described.result().items()}
            replicas = min(len(partition.replicas) for partition in cluster.topics[name].partitions.values())
            findings.append(_check_topic(settings, name, replicas, config))
    except KafkaException as error:
        return [Finding("kafka", "down", f"{error.args[0].str()}. Check REACH_KAFKA_BOOTSTRAP and the SASL settings.")]
    return findings


def _check_topic(settings: Settings, name: str, replicas: int, config: dict[str, str]) -> Finding:
    retention = int(config["retention.ms"])
    if name == topic_name(settings, "calls") and 0 <= retention <= settings.max_deadline:
        return Finding(name, "unsafe", f"retention.ms is {retention}; raise it above REACH_MAX_DEADLINE")
    if int(config["max.message.bytes"]) < MAX_RECORD_BYTES:
        return Finding(name, "unsafe", f"max.message.bytes is too small; set it to {MAX_RECORD_BYTES}")
    in_sync, synced = int(config["min.insync.replicas"]), config["flush.messages"] == "1"
    found = f"replicas: {replicas}, min.insync.replicas: {in_sync}, synced to disk: {'yes' if synced else 'no'}"
    remedy = "use 3 replicas with min.insync.replicas=2, or set flush.messages=1"
    return verdict(name, synced or (replicas >= 3 and in_sync >= 2), found, remedy)
