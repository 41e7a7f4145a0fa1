"""Choosing among a tool's endpoints, and how many retries it can bear. Time is in seconds, and passed in."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from reach_core.model.definitions import Endpoint

FAILURES_TO_EJECT = 5
FIRST_EJECTION, LONGEST_EJECTION = 2.0, 30.0
RETRIES_PER_CALL, RETRIES_PER_SECOND, MOST_SAVED_RETRIES = 0.2, 3.0, 20.0


@dataclass(slots=True)
class _Target:
    url: str
    weight: int
    credit: int = 0
    failures: int = 0
    ejection: float = 0.0
    ejected_until: float = 0.0


class Router:
    """Smooth weighted round robin. An endpoint that keeps failing is left out, but for one probe now and then."""

    def __init__(self, endpoints: Sequence[Endpoint]) -> None:
        self.endpoints = endpoints
        self.last_success = float("-inf")
        self._targets = {each.url: _Target(each.url, each.weight) for each in endpoints if each.weight}
        self._retries = MOST_SAVED_RETRIES
        self._retries_at = 0.0

    def pick(self, now: float, tried: Collection[str] = ()) -> str | None:
        """None when every weight is 0. When all are ejected, one is tried anyway: it cannot be worse than none."""
        everything = list(self._targets.values())
        if len(everything) < 2:
            return everything[0].url if everything else None
        healthy = [target for target in everything if target.ejected_until <= now]
        untried = [target for target in healthy if target.url not in tried]
        candidates = untried or [target for target in everything if target.url not in tried] or healthy or everything
        for target in candidates:
            target.credit += target.weight
        chosen = max(candidates, key=lambda target: target.credit)
        chosen.credit -= sum(target.weight for target in candidates)
        if chosen.ejection:
            chosen.ejected_until = now + chosen.ejection  # this call is the probe
        return chosen.url

    def has_untried(self, tried: Collection[str]) -> bool:
        return any(url not in tried for url in self._targets)

    def report(self, url: str, healthy: bool, now: float) -> bool:
        """Record how an attempt went. True when that ejects the endpoint."""
        self._retries = min(MOST_SAVED_RETRIES, self._retries + RETRIES_PER_CALL)
        target = self._targets.get(url) or _Target(url, 0)  # it may have been drained meanwhile
        if healthy:
            self.last_success = now
            target.failures, target.ejection, target.ejected_until = 0, 0.0, 0.0
            return False
        target.failures += 1
        if target.failures >= FAILURES_TO_EJECT:
            target.ejection = min(LONGEST_EJECTION, max(FIRST_EJECTION, target.ejection * 2))
            target.ejected_until = now + target.ejection
        return target.failures == FAILURES_TO_EJECT

    def spend_retry(self, now: float) -> bool:
        """Retries are limited to a share of the traffic, so that they cannot multiply the load on a failing tool."""
        self._retries = min(MOST_SAVED_RETRIES, self._retries + (now - self._retries_at) * RETRIES_PER_SECOND)
        self._retries_at = now
        if self._retries < 1:
            return False
        self._retries -= 1
        return True
