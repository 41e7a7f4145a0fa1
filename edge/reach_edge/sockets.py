"""All the WebSockets of an edge: letting them in, presence, silence, revocation, and outcomes that nobody has had."""

import random
import time

from starlette.datastructures import Headers
from starlette.types import Receive, Scope, Send

from agent_reach.errors import ReachError
from agent_reach.wire import GRANT_KEY_HEADER, MAX_ENVELOPE_HEADER, CallView
from reach_core.broker.node import redis_is_down
from reach_core.broker.views import view_of_record
from reach_core.metrics import CONNECTIONS
from reach_core.model.grants import grant_key
from reach_core.model.policy import Identity, require_role, standing
from reach_edge.edge import Edge
from reach_edge.identity import identify
from reach_edge.routing import error_response
from reach_edge.socket import POLICY_VIOLATION, RESTARTING, AgentSocket

SWEEP_SECONDS = 0.25
OUTCOMES_PER_LEASE, OUTCOME_LEASE_MS = 1000, 10_000


class Sockets:
    def __init__(self, edge: Edge) -> None:
        self._edge = edge
        self._node = edge.node
        self._by_agent: dict[str, list[AgentSocket]] = {}
        headers = {MAX_ENVELOPE_HEADER: str(edge.settings.max_envelope_bytes)}
        if edge.settings.signing_secret:  # a provider has it before any invocation that it must check
            headers[GRANT_KEY_HEADER] = grant_key(edge.settings.signing_secret)
        self._headers = Headers(headers).raw
        edge.node.registry.on_change.append(self._close_revoked)

    def __len__(self) -> int:
        return sum(map(len, self._by_agent.values()))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await receive()
        identity = None
        try:
            identity = await identify(self._node, Headers(scope=scope))
            await self._let_in(identity)
        except ReachError as error:
            trail = self._edge.broker.trail
            trail.keep(trail.record("refusal", identity, outcome=error.code, detail="/connect"))
            await error_response(CallView(error=error.info))(scope, receive, send)
            return
        await send({"type": "websocket.accept", "headers": self._headers})
        socket = AgentSocket(self._edge, identity, receive, send)
        siblings = self._by_agent.setdefault(identity.agent_id, [])
        siblings.append(socket)
        self._count(identity.agent_id, +1)
        try:
            await socket.serve()
        finally:
            siblings.remove(socket)
            self._count(identity.agent_id, -1)

    async def sweep(self) -> float:
        """Close the silent sockets, and while draining those that are owed nothing."""
        silent_since = time.monotonic() - self._edge.settings.silence_timeout / 1000
        draining = self._edge.broker.draining
        for socket in self._all():
            if socket.last_heard < silent_since:
                socket.close(POLICY_VIOLATION, "no heartbeat")
            elif draining and not socket.session.owes_an_answer:
                socket.close(RESTARTING, "this edge is shutting down", patience=5)
        return SWEEP_SECONDS

    async def push_outcomes(self) -> float:
        """Hand out the outcomes of calls whose own socket has gone."""
        if not self._by_agent or self._edge.broker.draining:
            return SWEEP_SECONDS
        records = await self._edge.deliveries.lease_outcomes(
            OUTCOMES_PER_LEASE, OUTCOMES_PER_LEASE // 10, OUTCOME_LEASE_MS
        )
        for record in records:
            call = view_of_record(self._edge.settings.base_url, record)
            if sockets := self._by_agent.get(call.agent_id or ""):
                random.choice(sockets).session.tell(None, call)
        return 0.01 if records else SWEEP_SECONDS

    async def _let_in(self, identity: Identity) -> None:
        require_role(identity, "agent")
        if self._edge.broker.draining:
            raise ReachError("unavailable", "this edge is shutting down; connect to another")
        if not self._node.ready:
            raise redis_is_down()
        per_minute = (
            self._edge.settings.connections_per_minute * standing(self._node.registry.current, identity).replicas
        )
        rate = {"qps": per_minute / 60, "burst": per_minute}
        wait = await self._node.soon(self._node.script.ask("take", int, name=f"connect/{identity.agent_id}", rate=rate))
        if wait:
            message = f"over {per_minute} connections a minute; keep sockets open, or declare more replicas"
            raise ReachError("busy", message, retry_after_ms=wait)
        standing(self._node.registry.current, identity)

    def _all(self) -> list[AgentSocket]:
        return [socket for sockets in self._by_agent.values() for socket in sockets]

    def _count(self, agent_id: str, change: int) -> None:
        CONNECTIONS.inc(change)
        self._node.script.tell("set_present", agent=agent_id, sockets=len(self._by_agent[agent_id]))
        if not self._by_agent[agent_id]:
            del self._by_agent[agent_id]

    def _close_revoked(self) -> None:
        for socket in self._all():
            try:
                standing(self._node.registry.current, socket.session.identity)
            except ReachError as error:
                socket.session.tell(None, CallView(error=error.info))
                socket.close(POLICY_VIOLATION, "revoked")
