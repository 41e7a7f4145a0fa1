"""What this node knows of the tools beyond their definitions: adapters, credentials, health and pauses."""

import time
from collections.abc import Mapping

from reach_core.broker.ledger import Ledger
from reach_core.broker.node import Node
from reach_core.broker.providers import Providers
from reach_core.broker.results import Results
from reach_core.logs import log
from reach_core.metrics import EJECTIONS, labelled
from reach_core.model.adapter import Adapter, Attempt, Done, Failed, Invocation, Pending
from reach_core.model.call import Call
from reach_core.model.definitions import Tool
from reach_core.model.routing import Router
from reach_core.store.credentials import Credentials
from reach_core.store.messages import Message


class Tools:
    def __init__(self, node: Node, ledger: Ledger, providers: Providers, adapters: Mapping[str, Adapter]) -> None:
        self._providers = providers
        self.results = Results(node)
        self.credentials = Credentials(node.settings.credentials_dir)
        self._node = node
        self._ledger = ledger
        self._adapters = adapters
        self._routers: dict[str, Router] = {}
        self._paused_until: dict[str, float] = {}
        node.on_mail["pause"] = self._on_pause

    async def close(self) -> None:
        for adapter in self._adapters.values():
            await adapter.close()

    def adapter(self, tool: Tool) -> Adapter:
        return self._adapters[tool.protocol]

    def router(self, call: Call, tool: Tool) -> Router:
        if tool.protocol == "agent":
            return self._providers.router(call, tool)
        router = self._routers.get(tool.name)
        if router is None or (router.endpoints is not tool.targets and router.endpoints != tool.targets):
            router = self._routers[tool.name] = Router(tool.targets)
        router.endpoints = tool.targets
        return router

    def invocation(
        self, call: Call, tool: Tool, endpoint: str, seq: int | None = None, report_url: str | None = None
    ) -> Invocation:
        return Invocation(call, tool, endpoint, self.credentials.get(tool.auth), self.results.collect, seq, report_url)

    def is_limited(self, call: Call) -> bool:
        """Whether a rate limit or a pause may apply, so that Redis must be asked."""
        registry = self._node.registry.current
        tool, agent = registry.tools.get(call.tool_name), registry.agents.get(call.agent_id)
        if not (tool and agent):
            return False
        paused = self._paused_until.get(tool.name, 0) > time.monotonic()
        return bool(paused or tool.rate_limit or tool.total_rate_limit or agent.rate_limit)

    def learn(self, tool: Tool, router: Router, endpoint: str, attempt: Attempt) -> None:
        refused = isinstance(attempt, Failed) and not attempt.tool_at_fault
        if router.report(endpoint, refused or isinstance(attempt, Done | Pending), time.monotonic()):
            labelled(EJECTIONS, tool.name).inc()
            log.warning("an endpoint keeps failing", tool_name=tool.name, endpoint=endpoint.partition("?")[0])
        if isinstance(attempt, Failed) and attempt.throttled and (wait := attempt.error.retry_after_ms):
            self._ledger.store.pause(tool.name, wait)
            self._on_pause(Message(id=tool.name, wait=wait))

    def _on_pause(self, pause: Message) -> None:
        self._paused_until[pause.id] = max(self._paused_until.get(pause.id, 0), time.monotonic() + pause.wait / 1000)
