"""Real Kafka and Valkey servers as child processes, for `reach dev`, the demo and the tests."""

from reach_cli.embedded.errors import EmbeddedError

__all__ = ["EmbeddedError"]
