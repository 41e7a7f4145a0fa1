"""What callbacks and event webhooks share: the agent's secret, and the schedule of attempts."""

import random

from agent_reach.errors import ReachError
from reach_core.broker.node import Node
from reach_core.model.callback_secret import callback_secret
from reach_core.model.webhook import Sender, Undelivered


class Webhooks:
    def __init__(self, node: Node, sender: Sender) -> None:
        self._node = node
        self._sender = sender

    async def send(self, agent_id: str, url: str, message_id: str, body: bytes) -> Undelivered | None:
        registry = self._node.registry.current
        agent = registry.agents.get(agent_id)
        if agent is None or agent_id in registry.revoked:
            return Undelivered("the agent has been revoked or removed", final=True)
        try:
            secret = callback_secret(self._node.settings.signing_secret, agent)
        except ReachError as error:
            return Undelivered(error.message)
        return await self._sender.send(url, message_id, body, secret)

    def pause_after(self, attempt: int, failure: Undelivered, max_attempts: int | None = None) -> int | None:
        """Milliseconds until the next attempt, or None when it is given up. Attempts count from 1."""
        delays = self._node.settings.callback_delays
        if failure.final or not delays or attempt >= (max_attempts or len(delays) + 1):
            return None
        delay = delays[min(attempt, len(delays)) - 1]
        return max(round(delay * random.uniform(0.8, 1.2)), failure.retry_after_ms or 0, 1)
