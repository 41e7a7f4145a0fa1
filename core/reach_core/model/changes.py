"""Planning changes to the registry. Each plan is made against one version, and applied whole or not at all."""

from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct
from pydantic import ValidationError

from agent_reach.errors import ReachError
from reach_core.model.definitions import Agent, Definition, Tool
from reach_core.model.keys import Key
from reach_core.model.params import compile_schema
from reach_core.model.policy import check_subscription
from reach_core.model.registry import Registry
from reach_core.model.subscriptions import Subscription

MAX_PROBLEMS = 50
MAX_DEFINITION_BYTES = 6 << 20
Kind = Literal["tool", "agent", "subscription", "capability"]
D = TypeVar("D", bound=Definition)


class Manifest(Definition):
    tools: list[Tool] = []
    agents: list[Agent] = []
    subscriptions: list[Subscription] = []


class Change(Struct):
    kind: Kind
    name: str
    action: Literal["create", "update", "delete"]
    fields: dict[str, tuple[Any, Any]] = {}


@dataclass
class Plan:
    entries: dict[str, str | None] = field(default_factory=dict)
    audit: list[str] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    unchanged: int = 0
    warnings: list[str] = field(default_factory=list)


def parse(kind: type[D], document: Any) -> D:
    """Raises `bad_request` with the path of every mistake."""
    try:
        return kind.model_validate(document)
    except ValidationError as error:
        raise _mistakes([(list(each["loc"]), _plain(each["type"], each["msg"])) for each in error.errors()]) from None


def parse_manifest(document: Any, max_schema_bytes: int, max_deadline_ms: int) -> Manifest:
    manifest = parse(Manifest, document)
    problems = _repeated("tools", "name", [tool.name for tool in manifest.tools])
    problems += _repeated("agents", "agent_id", [agent.agent_id for agent in manifest.agents])
    problems += _repeated("subscriptions", "name", [each.key for each in manifest.subscriptions])
    for index, tool in enumerate(manifest.tools):
        if problem := _schema_problem(tool.params_schema, max_schema_bytes):
            problems.append((["tools", index, "params_schema"], problem))
        if tool.deadline and tool.deadline_ms > max_deadline_ms:
            problems.append((["tools", index, "deadline"], "is longer than REACH_MAX_DEADLINE allows"))
    if problems:
        raise _mistakes(problems)
    return manifest


def plan_apply(registry: Registry, manifest: Manifest, prune: bool, max_tools: int) -> Plan:
    plan = Plan()
    tools = {tool.name: tool for tool in manifest.tools}
    agents = {agent.agent_id: agent for agent in manifest.agents}
    if (count := len(tools if prune else tools.keys() | registry.tools.keys())) > max_tools:
        raise ReachError("too_large", f"that would make {count} tools; the limit is {max_tools} (REACH_MAX_TOOLS)")
    for name, tool in tools.items():
        put(plan, "tool", name, registry.declared_tools.get(name), tool)
        if tool.protocol != "agent":  # the operator's tool takes the name
            delete_all(plan, registry, "capability", [f"{name}/{id}" for id in registry.providers.get(name, ())])
    for name, agent in agents.items():
        put(plan, "agent", name, registry.agents.get(name), agent)
        if name in registry.revoked:
            plan.warnings.append(f"agent {name} stays revoked; `reach agent restore {name}` lifts that")
    for index, subscription in enumerate(manifest.subscriptions):
        owner = agents.get(subscription.agent_id) or (None if prune else registry.agents.get(subscription.agent_id))
        if owner is None:
            raise _mistakes([(["subscriptions", index, "agent_id"], f"there is no agent {subscription.agent_id}")])
        try:
            check_subscription(owner, subscription)
        except ReachError as error:
            raise _mistakes([(["subscriptions", index, "pattern"], error.message)]) from None
        put_subscription(plan, registry, subscription, declared=True)
    if prune:
        declared = {key for key, each in registry.subscriptions.items() if each.declared}
        delete_all(plan, registry, "subscription", sorted(declared - {each.key for each in manifest.subscriptions}))
        delete_all(plan, registry, "tool", sorted(registry.declared_tools.keys() - tools.keys()))
        delete_all(plan, registry, "agent", sorted(registry.agents.keys() - agents.keys()))
    return plan


def plan_delete(registry: Registry, kind: Kind, name: str) -> Plan:
    find(registry, kind, name)
    plan = Plan()
    if kind == "tool":
        delete_all(plan, registry, "capability", [f"{name}/{id}" for id in registry.providers.get(name, ())])
    delete_all(plan, registry, kind, [name])
    return plan


def plan_issue_key(registry: Registry, key: Key) -> Plan:
    if key.role == "agent":
        find(registry, "agent", key.name)
        if key.name in registry.revoked:
            raise ReachError("conflict", f"agent {key.name} is revoked; run `reach agent restore {key.name}` first")
    entries: dict[str, str | None] = {f"key:{key.key_id}": msgspec.json.encode(key).decode()}
    return Plan(entries, [f"issue key {key.key_id} to {key.role} {key.name}"])


def plan_revoke_key(registry: Registry, key_id: str) -> Plan:
    key = registry.keys.get(key_id)
    if key is None:
        raise ReachError("not_found", f"there is no key {key_id}; `reach key ls` lists their ids")
    if key.role == "operator" and sum(each.role == "operator" for each in registry.keys.values()) == 1:
        raise ReachError("conflict", "this is the last operator key; issue another first")
    return Plan({f"key:{key_id}": None}, [f"revoke key {key_id} of {key.role} {key.name}"])


def plan_revoke_agent(registry: Registry, agent_id: str, now: int) -> Plan:
    find(registry, "agent", agent_id)
    return Plan({f"revoked:{agent_id}": str(now)} | _without_keys(registry, {agent_id}), [f"revoke agent {agent_id}"])


def plan_restore_agent(registry: Registry, agent_id: str) -> Plan:
    if agent_id not in registry.revoked:
        raise ReachError("conflict", f"agent {agent_id} is not revoked")
    return Plan({f"revoked:{agent_id}": None}, [f"restore agent {agent_id}"])


def find(registry: Registry, kind: Kind, name: str) -> Tool | Agent:
    found = registry.tools.get(name) if kind == "tool" else registry.agents.get(name)
    if found is None:
        raise ReachError("not_found", f"there is no {kind} {name}; declare it in a file for `reach apply`")
    return found


def put_subscription(plan: Plan, registry: Registry, wanted: Subscription, declared: bool) -> None:
    current = registry.subscriptions.get(wanted.key)
    put(plan, "subscription", wanted.key, current, wanted)
    if (entry := f"subscription:{wanted.key}") in plan.entries or (current and current.declared != declared):
        facts = {"since": current.since if current else registry.version + 1, "declared": declared}
        plan.entries[entry] = msgspec.json.encode(wanted.document() | facts).decode()


def put(plan: Plan, kind: Kind, name: str, current: Definition | None, wanted: Definition) -> None:
    old, new = current.document() if current else {}, wanted.document()
    # Compared as JSON, since Python holds 1 and true to be equal, and a schema does not.
    encode = msgspec.json.encode
    fields = {f: (old.get(f), new.get(f)) for f in old | new if encode(old.get(f)) != encode(new.get(f))}
    if not fields:
        plan.unchanged += 1
        return
    if len(value := encode(new)) > MAX_DEFINITION_BYTES:
        raise ReachError("too_large", f"{kind} {name} has {len(value)} bytes; the limit is {MAX_DEFINITION_BYTES}")
    change = Change(kind, name, "update", fields) if current else Change(kind, name, "create")
    plan.changes.append(change)
    plan.entries[f"{kind}:{name}"] = value.decode()
    plan.audit.append(f"{change.action} {kind} {name}: {', '.join(fields)}")


def delete_all(plan: Plan, registry: Registry, kind: Kind, names: list[str]) -> None:
    """An agent takes with it all that it owns."""
    for name in names:
        if f"{kind}:{name}" not in plan.entries:
            plan.changes.append(Change(kind, name, "delete"))
            plan.entries[f"{kind}:{name}"] = None
            plan.audit.append(f"delete {kind} {name}")
    if kind == "agent" and (gone := set(names)):
        plan.entries |= _without_keys(registry, gone)
        subscriptions = [key for key, each in registry.subscriptions.items() if each.agent_id in gone]
        delete_all(plan, registry, "subscription", subscriptions)
        offers = [f"{name}/{id}" for name, providers in registry.providers.items() for id in providers.keys() & gone]
        delete_all(plan, registry, "capability", offers)


def _without_keys(registry: Registry, agents: set[str]) -> dict[str, str | None]:
    return {f"key:{id}": None for id, key in registry.keys.items() if key.role == "agent" and key.name in agents}


def _schema_problem(schema: Any, max_bytes: int) -> str | None:
    if schema is None:
        return None
    try:
        if (size := len(msgspec.json.encode(schema, enc_hook=float))) > max_bytes:
            return f"has {size} bytes; the limit is {max_bytes} (REACH_MAX_SCHEMA_BYTES)"
        compile_schema(schema)
    except ValueError as error:
        return f"is not a usable JSON Schema (references to other documents are never fetched): {error}"
    return None


def _repeated(section: str, name_field: str, names: list[str]) -> list[tuple[list[Any], str]]:
    first: dict[str, int] = {}
    return [
        ([section, index, name_field], f"{name} is declared twice")
        for index, name in enumerate(names)
        if first.setdefault(name, index) != index
    ]


def _plain(kind: str, message: str) -> str:
    own_words = {"extra_forbidden": "is not a known field", "missing": "is required", "model_type": "must be a mapping"}
    return own_words.get(kind) or message.removeprefix("Value error, ")


def _mistakes(problems: list[tuple[list[Any], str]]) -> ReachError:
    path, message = problems[0]
    more = f" (and {len(problems) - 1} more)" if len(problems) > 1 else ""
    details = {"problems": [{"path": path, "message": message} for path, message in problems[:MAX_PROBLEMS]]}
    return ReachError("bad_request", f"{'.'.join(map(str, path)) or 'the document'}: {message}{more}", details=details)
