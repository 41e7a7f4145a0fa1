"""The registry, for operators."""

import asyncio
from collections import Counter
from collections.abc import Callable
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from agent_reach.errors import ReachError
from reach_core.model import changes
from reach_core.model.changes import Change, Plan
from reach_core.model.definitions import SpelledFloat
from reach_core.model.keys import Role
from reach_core.model.registry import Registry
from reach_edge.routing import OPERATOR, Ask, Routes

routes = Routes()
Listing = list[dict[str, Any]]
_decode_manifest = msgspec.json.Decoder(float_hook=SpelledFloat).decode


class ApplyRequest(Struct, forbid_unknown_fields=True):
    manifest: Annotated[msgspec.Raw, Meta(extra_json_schema={"$ref": "#/components/schemas/Manifest"})]
    dry_run: bool = False
    prune: bool = False


class Applied(Struct):
    version: int
    changes: list[Change]
    unchanged: int
    warnings: list[str]


class KeyRequest(Struct, forbid_unknown_fields=True):
    role: Role
    name: Annotated[str, Meta(min_length=1, max_length=128, description="The agent's id, or who will hold the key")]


class IssuedKey(Struct):
    key: str
    key_id: str


@routes.add("POST", "/v1/admin/apply", OPERATOR, body=ApplyRequest, answer=Applied, large_body=True)
async def apply(ask: Ask) -> Applied:
    """Create or replace tools, agents and subscriptions, all or none. `prune` deletes those left out."""
    request, settings = ask.body, ask.edge.settings
    try:
        document = _decode_manifest(request.manifest)
    except msgspec.DecodeError as error:
        raise ReachError("bad_request", f"the manifest is malformed: {error}") from None
    # Thousands of schemas take seconds to compile, in which calls must go on.
    manifest = await asyncio.to_thread(
        changes.parse_manifest, document, settings.max_schema_bytes, settings.max_deadline
    )
    for subscription in manifest.subscriptions:
        ask.edge.subscriptions.check_destination(subscription)
    return await _change(
        ask, lambda now: changes.plan_apply(now, manifest, request.prune, settings.max_tools), request.dry_run
    )


@routes.add("GET", "/v1/admin/tools", OPERATOR, answer=dict[Literal["tools"], Listing])
async def list_tools(ask: Ask) -> Any:
    """Every tool's definition."""
    return {"tools": [tool.document() for _, tool in sorted(ask.edge.node.registry.current.tools.items())]}


@routes.add("GET", "/v1/admin/tools/{name}", OPERATOR, answer=dict[str, Any])
async def get_tool(ask: Ask) -> Any:
    """A tool's definition."""
    return changes.find(ask.edge.node.registry.current, "tool", ask["name"]).document()


@routes.add("DELETE", "/v1/admin/tools/{name}", OPERATOR, answer=Applied)
async def delete_tool(ask: Ask) -> Applied:
    """Delete a tool. Its queued calls fail."""
    return await _change(ask, lambda now: changes.plan_delete(now, "tool", ask["name"]))


@routes.add("GET", "/v1/admin/agents", OPERATOR, answer=dict[Literal["agents"], Listing])
async def list_agents(ask: Ask) -> Any:
    """Every agent's definition, with its keys, its open sockets on all edges, and whether it is revoked."""
    node = ask.edge.node
    sockets: Counter[str] = Counter()
    for agent_id, count in await node.soon(node.script.ask("presence", list[tuple[str, int]])):
        sockets[agent_id] += count
    registry = node.registry.current
    keys = Counter(key.name for key in registry.keys.values() if key.role == "agent")
    return {
        "agents": [
            agent.document() | {"keys": keys[id], "sockets": sockets[id], "revoked": id in registry.revoked}
            for id, agent in sorted(registry.agents.items())
        ]
    }


@routes.add("DELETE", "/v1/admin/agents/{agent_id}", OPERATOR, answer=Applied)
async def delete_agent(ask: Ask) -> Applied:
    """Delete an agent and its keys."""
    return await _change(ask, lambda now: changes.plan_delete(now, "agent", ask["agent_id"]))


@routes.add("POST", "/v1/admin/agents/{agent_id}/revoke", OPERATOR, answer=Applied)
async def revoke_agent(ask: Ask) -> Applied:
    """Delete an agent's keys, close its sockets and fail its queued calls. No manifest undoes this."""
    return await _change(ask, lambda now: changes.plan_revoke_agent(now, ask["agent_id"], ask.edge.node.now()))


@routes.add("POST", "/v1/admin/agents/{agent_id}/restore", OPERATOR, answer=Applied)
async def restore_agent(ask: Ask) -> Applied:
    """Lift a revocation. The old keys stay deleted."""
    return await _change(ask, lambda now: changes.plan_restore_agent(now, ask["agent_id"]))


@routes.add("GET", "/v1/admin/keys", OPERATOR, answer=dict[Literal["keys"], Listing])
async def list_keys(ask: Ask) -> Any:
    """Every key's id, role and holder."""
    keys = sorted(ask.edge.node.registry.current.keys.values(), key=lambda key: key.created_at)
    return {
        "keys": [{field: getattr(key, field) for field in ("key_id", "role", "name", "created_at")} for key in keys]
    }


@routes.add("POST", "/v1/admin/keys", OPERATOR, body=KeyRequest, answer=IssuedKey)
async def issue_key(ask: Ask) -> IssuedKey:
    """Issue a key. It is shown only this once."""
    text, key = await ask.edge.admin.issue_key(ask.identity, ask.body.role, ask.body.name)
    return IssuedKey(text, key.key_id)


@routes.add("DELETE", "/v1/admin/keys/{key_id}", OPERATOR, answer=Applied)
async def revoke_key(ask: Ask) -> Applied:
    """Revoke one key, with the sockets and queued calls that used it."""
    return await _change(ask, lambda now: changes.plan_revoke_key(now, ask["key_id"]))


async def _change(ask: Ask, make_plan: Callable[[Registry], Plan], dry_run: bool = False) -> Applied:
    plan = await ask.edge.admin.change(ask.identity, make_plan, dry_run)
    return Applied(ask.edge.node.registry.current.version, plan.changes, plan.unchanged, plan.warnings)
