"""`reach doctor`."""

import asyncio
import os

import msgspec

from agent_reach.api import BrokerUnreachable
from reach_cli.client import request
from reach_cli.errors import CommandError
from reach_cli.output import AsJson, print_rows


def doctor(*, as_json: AsJson = False) -> None:
    """Check the broker and what it stands on. Exits with 1 when something is down or unsafe.

    When no broker answers and REACH_REDIS_URL is set, Kafka and Redis are checked from here.
    """
    try:
        findings = request("GET", "/v1/admin/doctor", dict[str, list[dict[str, str]]])["findings"]
    except (BrokerUnreachable, CommandError) as error:
        findings = [{"check": "edge", "result": "down", "message": getattr(error, "message", str(error))}]
        if os.environ.get("REACH_REDIS_URL"):
            findings += _check_stores()
    print_rows(findings, ("result", "check", "message"), as_json, "")
    if bad := [finding["check"] for finding in findings if finding["result"] in ("down", "unsafe")]:
        raise CommandError(f"not well: {', '.join(bad)}")


def _check_stores() -> list[dict[str, str]]:
    from reach_cli.startup import load_settings
    from reach_core.store.checks import check_kafka, check_redis

    settings = load_settings()
    return [msgspec.structs.asdict(each) for each in asyncio.run(check_redis(settings)) + check_kafka(settings)]
