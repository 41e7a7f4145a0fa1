"""Kafka, Redis and the blob store."""
