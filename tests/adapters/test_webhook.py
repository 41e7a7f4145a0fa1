"""The webhook sender. Every name resolves to the test's own server, so a broken guard could reach nothing else."""

import socket

import pytest
from aiohttp import web
from aiohttp.abc import AbstractResolver
from standardwebhooks import Webhook

from reach_adapters import webhook
from reach_adapters.webhook import WebhookSender
from reach_core.model.destinations import Destinations
from reach_core.model.webhook import Undelivered
from tests.harness.tool import FakeTool

SECRET = "whsec_" + "A" * 32
BODY = '{"city": "上海"}'.encode()


class LoopbackResolver(AbstractResolver):
    def __init__(self, port):
        self.port = port

    async def resolve(self, host, port=0, family=socket.AF_INET):
        address = {"host": "127.0.0.1", "port": self.port, "family": socket.AF_INET, "proto": 0, "flags": 0}
        return [address | {"hostname": host}] * 2

    async def close(self):
        pass


@pytest.fixture
async def receiver():
    server = await FakeTool().start()
    yield server
    await server.stop()


async def send(receiver, listed, host="hooks.test"):
    sender = WebhookSender(Destinations(listed), LoopbackResolver(receiver.port))
    try:
        return await sender.send(f"http://{host}:{receiver.port}/", "msg_1", BODY, SECRET)
    finally:
        await sender.close()


@pytest.mark.parametrize("listed", ["hooks.test", "*.test", "127.0.0.0/8"])
async def test_a_listed_host_gets_a_webhook_that_verifies(receiver, listed):
    assert await send(receiver, [listed]) is None
    [visit] = receiver.ledger
    assert Webhook(SECRET).verify(visit.body, dict(visit.headers)) == {"city": "上海"}


@pytest.mark.parametrize("host", ["hooks.test", "127.0.0.1"])
async def test_an_internal_address_is_refused_at_connect_time(receiver, host):
    failure = await send(receiver, ["other.test", "hooks.test:1"], host)
    assert failure.final and "callback_hosts" in failure.reason
    assert not receiver.ledger


@pytest.mark.parametrize(
    ("status", "final", "pause"), [(307, False, None), (410, True, None), (429, False, 7000), (500, False, None)]
)
async def test_only_2xx_is_delivery_and_redirects_are_not_followed(receiver, status, final, pause):
    async def answer(visit):
        return web.Response(status=status, headers={"location": "/next", "retry-after": "7" if pause else ""})

    receiver.handler = answer
    assert await send(receiver, ["hooks.test"]) == Undelivered(f"the receiver answered {status}", final, pause)
    assert len(receiver.ledger) == 1


async def test_the_status_counts_even_if_the_body_breaks_off(receiver):
    async def answer(visit):
        response = web.StreamResponse(headers={"content-length": "10"})
        await response.prepare(visit.request)
        visit.request.transport.close()
        return response

    receiver.handler = answer
    assert await send(receiver, ["hooks.test"]) is None


async def test_silence_and_a_hang_up_are_worth_another_attempt(receiver, monkeypatch):
    async def hang_up(visit):
        visit.request.transport.close()

    receiver.handler = hang_up
    assert (await send(receiver, ["hooks.test"])).final is False
    monkeypatch.setattr(webhook, "TIMEOUT_SECONDS", 0.05)
    receiver.gate.clear()
    assert await send(receiver, ["hooks.test"]) == Undelivered("no answer within 0.05 s")
    receiver.gate.set()
