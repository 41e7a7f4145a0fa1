"""The Agent-Reach SDK."""

from agent_reach.client import AgentReachClient
from agent_reach.connection import AgentConnection
from agent_reach.errors import ErrorInfo, ReachError
from agent_reach.handles import BatchHandle, CallHandle
from agent_reach.log import reach_logger
from agent_reach.response import ToolResponse

__all__ = [
    "AgentConnection",
    "AgentReachClient",
    "BatchHandle",
    "CallHandle",
    "ErrorInfo",
    "ReachError",
    "ToolResponse",
    "reach_logger",
]
