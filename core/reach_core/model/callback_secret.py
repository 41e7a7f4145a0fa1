"""Each agent's callback secret. It is derived when needed, so it is stored nowhere."""

import base64
import hmac

from pydantic import SecretStr

from agent_reach.errors import ReachError
from reach_core.model.definitions import Agent


def callback_secret(signing_secret: SecretStr | None, agent: Agent) -> str:
    if signing_secret is None:
        raise ReachError("bad_request", "callbacks are off until the operator sets REACH_SIGNING_SECRET on every node")
    purpose = f"callback\n{agent.agent_id}\n{agent.callback_secret_version}"
    key = hmac.digest(signing_secret.get_secret_value().encode(), purpose.encode(), "sha256")
    return f"whsec_{base64.b64encode(key).decode()}"
