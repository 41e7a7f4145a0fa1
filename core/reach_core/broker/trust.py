"""How far each provider can be trusted, from 0 to 1."""

from typing import Protocol

from reach_core.broker.node import Node

FADE_PER_CALL = 0.99
HALVING_LATENCY_SECONDS = 10.0
SHARE_SECONDS = 1.0


class Trust(Protocol):
    """All that discovery and routing know of the scores. An offer is `CAPABILITY/AGENT`."""

    def score(self, offer: str) -> float: ...

    def observe(self, offer: str, succeeded: bool, seconds: float) -> None: ...


class MeasuredTrust:
    """Scores from about the last hundred attempts on all nodes. A provider without any starts at 0.5."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._news: dict[str, list[float]] = {}
        self._records: dict[str, tuple[float, float, float]] = {}
        node.tasks.repeat(self._share)

    def score(self, offer: str) -> float:
        attempts, successes, seconds = self._records.get(offer, (0, 0, 0))
        latency = seconds / attempts if attempts else 0
        return round((successes + 1) / (attempts + 2) / (1 + latency / HALVING_LATENCY_SECONDS), 3)

    def observe(self, offer: str, succeeded: bool, seconds: float) -> None:
        news = self._news.setdefault(offer, [0, 0, 0])
        news[:] = news[0] + 1, news[1] + succeeded, news[2] + seconds

    async def _share(self) -> float:
        providers = self._node.registry.current.providers
        if providers or self._records:
            news, self._news = self._news, {}
            named = {offer: offer.partition("/") for offer in self._records}
            gone = [offer for offer, (name, _, agent_id) in named.items() if agent_id not in providers.get(name, ())]
            records = list[tuple[str, tuple[float, float, float]]]
            asked = self._node.script.ask("track_records", records, news=news, gone=gone, fade=FADE_PER_CALL)
            self._records = dict(await asked)
        return SHARE_SECONDS
