"""Which calls wait for each other."""

from reach_core.model.definitions import Tool
from reach_core.model.params import Params, canonical, digest

WAITING_READS_AT_ONCE = 64
_APART = "/waiting"


def partition_key(tool: Tool, agent_id: str) -> str:
    """A lane that all agents share must stay in one partition, so its key leaves the agent out."""
    return tool.name if tool.order_scope == "tool" else f"{agent_id}:{tool.name}"


def lane_of(tool: Tool, agent_id: str, params: Params, waiting_read: bool, provider: str | None) -> str:
    lane = partition_key(tool, agent_id) + (f">{provider}" if provider else "")
    if tool.order_by:
        lane += f"={digest(canonical(params.pick(tool.order_by)))}"
    return lane + _APART if waiting_read and tool.concurrency is None else lane


def is_apart(lane: str) -> bool:
    """Whether this is where waiting reads queue apart from the ordered calls."""
    return lane.endswith(_APART)
