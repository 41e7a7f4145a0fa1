"""The checks that need nothing but the registry: permission, then parameters. What passes them is a `Call`."""

import random
import re
from decimal import Decimal

from msgspec import Struct

from agent_reach.durations import format_duration
from agent_reach.errors import ReachError
from agent_reach.wire import DEFAULT_WAIT_MS, GENERATED_ID_PREFIX, CallRequest, new_trace_id
from reach_core.broker.node import Node
from reach_core.model.call import Call
from reach_core.model.callback_secret import callback_secret
from reach_core.model.definitions import Tool
from reach_core.model.destinations import Destinations
from reach_core.model.events import check_hops
from reach_core.model.lanes import WAITING_READS_AT_ONCE, is_apart, lane_of
from reach_core.model.params import Params, canonical, digest
from reach_core.model.policy import SUBSCRIPTION_KEY_ID, Identity, authorise, chosen_providers, require_role
from reach_core.store.calls import Route, Terms

_TRACEPARENT = re.compile(r"00-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")


class Admitted(Struct, gc=False):
    call: Call
    tool: Tool
    terms: Terms
    wait_ms: int
    """How long the caller waits for the first answer."""


class Admission:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._settings = node.settings
        self._destinations = Destinations(node.settings.callback_hosts)

    def check(self, identity: Identity, request: CallRequest, batch_id: str | None = None) -> Admitted:
        """Raises `ReachError`. Gives `request` a trace id first, so that a refusal has one too."""
        request.trace_id = request.trace_id or new_trace_id(identity.agent_id)
        registry = self._node.registry.current
        require_role(identity, "agent")
        tool = authorise(registry, identity, request.tool_name)
        max_cost = _price(request.max_cost)
        if tool.protocol == "agent" or request.provider:
            chosen_providers(registry, identity, tool, request.provider, max_cost)
        check_hops(request.hops, self._settings.max_hops)
        params = Params(bytes(request.params), self._settings.max_json_depth)
        params.validate(tool.validator)
        if request.callback_url is not None:
            self._check_callback(identity, request)

        mode = "batch" if batch_id else request.mode
        waiting_read = tool.effect == "read" and mode == "wait" and not (tool.long_running or tool.emits)
        through_kafka = tool.effect == "read" and tool.path == "kafka" and not batch_id
        wait_ms, lifetime_ms = self._time_allowed(tool, request)
        call_id = f"call_{random.getrandbits(96):024x}"  # unique, not secret; os.urandom would give up the GIL
        derived_id = None if waiting_read else _derived_request_id(tool, request, params)
        now = self._node.now()
        call = Call(
            call_id=call_id,
            agent_id=identity.agent_id,
            tool_name=tool.name,
            request_id=derived_id or request.request_id or call_id,
            trace_id=request.trace_id,
            key_id=identity.key_id,
            effect=tool.effect,
            mode=mode,
            path="kafka" if through_kafka else "bypass",
            recorded=not waiting_read,
            lane=lane_of(tool, identity.agent_id, params, waiting_read, request.provider),
            accepted_at=now,
            deadline=now + lifetime_ms,
            registry_version=registry.version,
            reply_to=self._node.id,
            params=params.raw,
            tags=identity.tags,
            traceparent=request.traceparent if _TRACEPARENT.fullmatch(request.traceparent or "") else None,
            on_behalf_of=request.on_behalf_of,
            client_seq=request.seq,
            callback_url=request.callback_url,
            batch_id=batch_id,
            provider=request.provider,
            max_cost=max_cost,
            hops=request.hops,
        )
        if waiting_read:
            return Admitted(call, tool, terms_of_waiting_read(call), wait_ms)
        route: Route = "kafka" if through_kafka else "here" if tool.effect == "write" and not batch_id else "stored"
        terms = Terms(
            route=route,
            fingerprint=digest(canonical((tool.name, request.on_behalf_of, request.provider)) + params.canonical),
            start_by=now + wait_ms if route == "here" else call.deadline,
            keep_ms=self._settings.call_retention,
            derived=derived_id is not None or identity.key_id == SUBSCRIPTION_KEY_ID,
            rerunnable=route == "here" and tool.idempotent,
        )
        return Admitted(call, tool, terms, wait_ms)

    def _time_allowed(self, tool: Tool, request: CallRequest) -> tuple[int, int]:
        """The caller's wait, and the call's lifetime."""
        settings, asked = self._settings, request.timeout_ms
        waits = request.mode == "wait"
        if asked and asked > (longest := settings.max_wait if waits else settings.max_deadline):
            remedy = "; use mode: submit for longer calls" if waits else ""
            raise ReachError("too_large", f"timeout_ms is over the limit of {format_duration(longest)}{remedy}")
        default_lifetime = min(tool.deadline_ms, settings.max_deadline)
        if waits:
            wait = asked or DEFAULT_WAIT_MS
            return wait, default_lifetime if tool.long_running else wait
        lifetime = asked or default_lifetime
        return min(lifetime, DEFAULT_WAIT_MS), lifetime

    def _check_callback(self, identity: Identity, request: CallRequest) -> None:
        if request.mode != "submit":
            raise ReachError("bad_request", "callback_url needs mode: submit")
        self._destinations.check_url(request.callback_url or "")
        callback_secret(self._settings.signing_secret, self._node.registry.current.agents[identity.agent_id])


def terms_of_waiting_read(call: Call) -> Terms:
    """For one that needs a place at a gate, or runs on the bypass: a record that lasts only while it is open."""
    width = WAITING_READS_AT_ONCE if is_apart(call.lane) else None
    return Terms("here", "", call.deadline, keep_ms=0, width=width, redelivered=call.path == "kafka")


def _derived_request_id(tool: Tool, request: CallRequest, params: Params) -> str | None:
    if not tool.idempotency_key or (request.request_id and not request.request_id.startswith(GENERATED_ID_PREFIX)):
        return None
    values = params.pick(tool.idempotency_key)
    if None in values:
        needed = ", ".join(tool.idempotency_key)
        raise ReachError("invalid_params", f"{tool.name} tells its calls apart by {needed}; give them, or a request_id")
    return f"derived-{digest(canonical((tool.name, values)))}"


def _price(max_cost: Decimal | None) -> str | None:
    if max_cost is not None and not (max_cost.is_finite() and max_cost >= 0):
        raise ReachError("bad_request", "max_cost must be a number that is not negative")
    return None if max_cost is None else str(max_cost)
