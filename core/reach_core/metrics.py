"""Every Prometheus metric. Labels are bounded: tool names come from the registry, and no label names an agent."""

from functools import lru_cache
from typing import TypeVar

from prometheus_client import Counter, Gauge, Histogram

Metric = TypeVar("Metric", Counter, Gauge, Histogram)
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 3, 10, 30, 120)

CALLS = Counter("reach_calls", "Calls that ended or were refused on this node", ["tool", "outcome"])
CALL_SECONDS = Histogram("reach_call_seconds", "From admission to the end of a call", ["tool"], buckets=_SECONDS)
RETRIES = Counter("reach_retries", "Attempts beyond a call's first", ["tool"])
EJECTIONS = Counter("reach_ejections", "Endpoints taken out of rotation", ["tool"])
RUNNING = Gauge("reach_running_calls", "Calls that this node has in flight to tools")
WAITING = Gauge("reach_waiting_callers", "Callers that wait for an answer on this edge")
QUEUED = Gauge("reach_unfinished_records", "Kafka records that this process has read and not finished", ["topic"])
CONNECTIONS = Gauge("reach_connections", "Open sockets")
CALLBACKS = Counter("reach_callbacks", "Callback attempts, by delivered, retried or dead", ["result"])
EVENTS_PUBLISHED = Counter("reach_events_published", "Events that agents published on this edge")
EVENTS_DELIVERED = Counter("reach_events_delivered", "Events handed to readers on this node, repeats included")
POISON = Counter("reach_poison_records", "Undecodable Kafka records sent to the dead-letter topic")
OUTBOX = Gauge("reach_outbox_entries", "Records in Redis that wait for Kafka")
AUDIT_LOST = Counter("reach_audit_lost", "Refusals and registrations that overflowed the audit buffer")
REGISTRY_VERSION = Gauge("reach_registry_version", "The registry version in force on this node")


@lru_cache(maxsize=100_000)
def labelled(metric: Metric, *labels: str) -> Metric:
    """`metric.labels()` without its lock and validation, which cost more than the counting."""
    return metric.labels(*labels)
