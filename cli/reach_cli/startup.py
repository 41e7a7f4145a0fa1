"""What must be right before a role starts: its settings, its port, and the stores that it stands on."""

import asyncio
import ipaddress
import socket
from collections.abc import Mapping
from typing import Any

from confluent_kafka import KafkaException
from pydantic import ValidationError

from reach_cli.errors import CommandError
from reach_core.logs import configure_logs, log
from reach_core.settings import Settings
from reach_core.store.checks import Finding, check_kafka, check_redis
from reach_core.store.kafka import create_topics

RETRY_SECONDS = 1.0


def load_settings(env: Mapping[str, str] = {}, **overrides: Any) -> Settings:
    """From the environment, under `env` (more REACH_ variables) and the overrides that are not None."""
    values: dict[str, Any] = {name.removeprefix("REACH_").lower(): value for name, value in env.items()}
    try:
        settings = Settings(**values | {name: value for name, value in overrides.items() if value is not None})
    except ValidationError as error:
        problems = [f"REACH_{str(each['loc'][0]).upper()}: {each['msg']}" for each in error.errors()]
        if any(each["type"] == "missing" for each in error.errors()):
            problems.append('to join a running `reach dev`, first run: set -a; eval "$(reach env)"')
        raise CommandError("\n".join(problems)) from None
    configure_logs(settings.log_level)
    return settings


def bind(settings: Settings) -> tuple[Settings, socket.socket]:
    """Take the port now, so that a taken one is found before anything slow. The settings get the actual port."""
    try:
        family, _, _, _, address = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)[0]
        if not (ipaddress.ip_address(address[0]).is_loopback or settings.tls_cert or settings.behind_tls_proxy):
            raise CommandError(
                f"listening on {settings.host} would send keys in the clear; set REACH_TLS_CERT and REACH_TLS_KEY, "
                "or REACH_BEHIND_TLS_PROXY=true if a proxy terminates TLS"
            )
        listener = socket.socket(family)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except OSError as error:
        raise CommandError(f"cannot listen on {settings.listen_url}: {error.strerror}; choose another --port") from None
    return settings.model_copy(update={"port": listener.getsockname()[1]}), listener


async def prepare_redis(settings: Settings, wait: bool = True) -> None:
    """Wait for Redis, and refuse one that may lose what it acknowledged."""
    while (findings := await check_redis(settings))[0].result == "down":
        await _try_later("Redis", findings[0].message, wait)
    _refuse_unsafe(settings, findings)


async def prepare_kafka(settings: Settings, wait: bool = True) -> None:
    """Wait for Kafka, create the topics, and refuse any that may lose what they acknowledged."""
    while True:
        try:
            await asyncio.to_thread(create_topics, settings)
        except KafkaException as error:
            await _try_later("Kafka", error.args[0].str(), wait)
            continue
        findings = await asyncio.to_thread(check_kafka, settings)
        if all(finding.result != "down" for finding in findings):
            _refuse_unsafe(settings, findings)
            return
        await asyncio.sleep(0.1)  # a new topic takes a moment to show


async def _try_later(store: str, reason: str, wait: bool) -> None:
    if not wait:
        raise CommandError(f"cannot use {store}: {reason}")
    log.warning(f"waiting for {store}", reason=reason)
    await asyncio.sleep(RETRY_SECONDS)


def _refuse_unsafe(settings: Settings, findings: list[Finding]) -> None:
    unsafe = [f"{finding.check}: {finding.message}" for finding in findings if finding.result == "unsafe"]
    if unsafe and not settings.allow_unsafe_stores:
        raise CommandError("\n".join([*unsafe, "REACH_ALLOW_UNSAFE_STORES=true starts anyway, without the promises"]))
