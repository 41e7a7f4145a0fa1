"""Kafka's client settings, and our topics."""

import logging
from typing import Any

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient, NewTopic  # type: ignore[attr-defined]

from reach_core.settings import Settings

TOPICS = ("calls", "events", "audit", "registry", "dlq")
ADMIN_TIMEOUT = 10.0
MAX_RECORD_BYTES = 8 << 20
"""Above the largest definition, whose record would otherwise block the outbox."""


def topic_name(settings: Settings, topic: str) -> str:
    return f"{settings.prefix}.{topic}"


def client_config(settings: Settings) -> dict[str, Any]:
    config: dict[str, Any] = {
        "bootstrap.servers": settings.kafka_bootstrap,
        "security.protocol": settings.kafka_security_protocol,
        "client.id": settings.prefix,
        "allow.auto.create.topics": False,
        "enable.metrics.push": False,
        "reconnect.backoff.max.ms": 1000,
        "logger": logging.getLogger("kafka"),
        "log_level": 2,  # an outage is reported once by us, not on every reconnection attempt
    }
    if settings.kafka_username and settings.kafka_password:
        config |= {
            "sasl.mechanism": settings.kafka_sasl_mechanism,
            "sasl.username": settings.kafka_username,
            "sasl.password": settings.kafka_password.get_secret_value(),
        }
    return config


def create_topics(settings: Settings) -> None:
    """Create those that are missing, as durable as the cluster allows. Blocks; raises `KafkaException`."""
    admin = AdminClient(client_config(settings))
    cluster = admin.list_topics(timeout=ADMIN_TIMEOUT)
    replicas = min(3, len(cluster.brokers))
    # With too few copies to outlive a power cut, a record is acknowledged only from disk.
    durability = {"min.insync.replicas": "2"} if replicas == 3 else {"flush.messages": "1"}
    common = durability | {"max.message.bytes": str(MAX_RECORD_BYTES)}
    compacted, expiring = {"cleanup.policy": "compact"}, {"retention.ms": str(settings.kafka_retention)}
    missing = [
        NewTopic(
            name,
            num_partitions=settings.partitions if topic in ("calls", "events", "audit") else 1,
            replication_factor=replicas,
            config=common | (compacted if topic == "registry" else expiring),
        )
        for topic in TOPICS
        if (name := topic_name(settings, topic)) not in cluster.topics
    ]
    for creation in admin.create_topics(missing, request_timeout=ADMIN_TIMEOUT).values() if missing else ():
        try:
            creation.result()
        except KafkaException as error:
            if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                raise
