"""The systems that Agent-Reach is compared with. Those that make calls stand in front of the same echo tool."""

from collections.abc import Awaitable, Callable

from reach_cli.bench.measurement import Measurement, Plan

PeerLoad = Callable[[int, Plan], Awaitable[Measurement]]
"""Measures a running peer with the given number of calls in flight, or of subscriptions."""
