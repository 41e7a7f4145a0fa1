"""The SDK's logger: a standard one, silent until the application configures logging."""

import logging

reach_logger = logging.getLogger("agent_reach")
reach_logger.addHandler(logging.NullHandler())
