"""What `reach doctor` reports."""

import asyncio

from agent_reach.errors import ReachError
from reach_core.broker.broker import Broker
from reach_core.broker.node import Node
from reach_core.store.checks import Finding, check_kafka, check_redis


async def diagnose(broker: Broker) -> list[Finding]:
    node = broker.node
    redis, kafka = await asyncio.gather(check_redis(node.settings), asyncio.to_thread(check_kafka, node.settings))
    findings = [*redis, *kafka, await _check_blobs(node), *_check_credentials(broker)]
    if node.ready:
        roles = " ".join((await node.soon(node.live_nodes())).values()).split()
        for role, without in (("edge", "no agent can call"), ("streams", "no queued read runs, and no audit moves")):
            count = roles.count(role)
            message = f"running: {count}" if count else f"none is running, so {without}; start `reach {role}`"
            findings.append(Finding(role, "ok" if count else "down", message))
    if node.full:
        findings.append(Finding("room", "down", f"{node.full} is nearly full, so no new calls are taken"))
    if node.settings.signing_secret is None:
        findings.append(Finding("callbacks", "warning", "they are off until REACH_SIGNING_SECRET is set on every node"))
    return findings


async def _check_blobs(node: Node) -> Finding:
    try:
        await node.blobs.write("doctor/probe", b"probe")
        await node.blobs.read("doctor/probe")
    except ReachError as error:
        return Finding("blobs", "down", f"{error.message}; check REACH_BLOB_URL")
    return Finding("blobs", "ok", "writable and readable")


def _check_credentials(broker: Broker) -> list[Finding]:
    wanted = {tool.auth.credential_id: tool.auth for tool in broker.node.registry.current.tools.values()}
    missing = []
    for auth in wanted.values():
        try:
            broker.executor.tools.credentials.get(auth)
        except ReachError as error:
            missing.append(Finding("credentials", "down", error.message))
    return missing or [Finding("credentials", "ok", f"found on this node: {len(wanted.keys() - {None})}")]
