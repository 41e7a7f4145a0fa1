"""The tools and agents that the workloads need, declared on a running broker."""

from dataclasses import dataclass

from agent_reach import AgentConnection, Capability
from reach_cli.bench.http_client import broker_client, send
from reach_cli.bench.payloads import PAYLOAD_SCHEMA

AGENT_COUNT = 256
READ_TOOL = "bench.read"
WRITE_TOOL = "bench.write"
CAPABILITIES = {"read": "bench.agent.read", "write": "bench.agent.write"}
EVENT_TYPE = "bench.event"
# Every call pays for the limiter, and none is held back by it.
UNREACHABLE_RATE_LIMIT = {"qps": 1_000_000, "burst": 1_000_000}
# Every workload opens its sockets anew, and an agent may open only so many a minute per replica.
REPLICAS = 100


@dataclass(frozen=True)
class Broker:
    url: str
    operator_key: str


@dataclass(frozen=True)
class Agent:
    agent_id: str
    broker_url: str
    key: str

    def connection(self, *capabilities: Capability) -> AgentConnection:
        return AgentConnection(self.agent_id, self.broker_url, self.key, capabilities=capabilities)


async def enrol_fleet(broker: Broker, tool_url: str) -> list[Agent]:
    """Declare the echo tool as a read and as a write, and the agents that may call it. They stay in the registry."""
    agent_ids = [f"bench_{number:03d}" for number in range(AGENT_COUNT)]
    rights = {
        "allow": [READ_TOOL, WRITE_TOOL, *CAPABILITIES.values()],
        "provide": [*CAPABILITIES.values()],
        "publish": [EVENT_TYPE],
        "subscribe": [EVENT_TYPE],
    }
    manifest = {
        "tools": [_tool(READ_TOOL, "read", tool_url), _tool(WRITE_TOOL, "write", tool_url)],
        "agents": [{"agent_id": name, "replicas": REPLICAS, **rights} for name in agent_ids],
    }
    agents = []
    async with broker_client(broker.url, broker.operator_key) as admin:
        await send(admin.post("/v1/admin/apply").body_json({"manifest": manifest}))
        for agent_id in agent_ids:
            issued = await send(admin.post("/v1/admin/keys").body_json({"role": "agent", "name": agent_id}))
            agents.append(Agent(agent_id, broker.url, (await issued.json())["key"]))
    return agents


def _tool(name: str, effect: str, url: str) -> dict[str, object]:
    return {
        "name": name,
        "description": "Answers with its parameters",
        "protocol": "http",
        "endpoint": url,
        "effect": effect,
        "params_schema": PAYLOAD_SCHEMA,
        "rate_limit": UNREACHABLE_RATE_LIMIT,
    }
