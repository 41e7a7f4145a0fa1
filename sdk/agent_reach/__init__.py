"""The Agent-Reach SDK."""

from agent_reach.capabilities import Capability, capability
from agent_reach.client import AgentReachClient
from agent_reach.connection import AgentConnection
from agent_reach.errors import ErrorInfo, ReachError
from agent_reach.handles import BatchHandle, CallHandle
from agent_reach.log import reach_logger
from agent_reach.provider import current_invocation
from agent_reach.response import ToolResponse
from agent_reach.subscriber import Event
from agent_reach.wire_providers import Match

__all__ = [
    "AgentConnection",
    "AgentReachClient",
    "BatchHandle",
    "CallHandle",
    "Capability",
    "ErrorInfo",
    "Event",
    "Match",
    "ReachError",
    "ToolResponse",
    "capability",
    "current_invocation",
    "reach_logger",
]
