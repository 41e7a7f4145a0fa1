"""The ways in which one agent calls a tool: on a bare WebSocket, or through the SDK."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, Literal

import aiohttp
import msgspec

from reach_cli.bench.closed_loop import Caller
from reach_cli.bench.errors import BenchmarkError
from reach_cli.bench.fleet import Agent
from reach_cli.bench.payloads import Payload

PRECEDES_AN_OUTCOME = frozenset({"tool.accepted", "heartbeat"})


class ReplyPayload(msgspec.Struct, gc=False):
    request_id: str | None = None
    data: Any = None


class Reply(msgspec.Struct, gc=False):
    """The few fields of an envelope that the load reads; the decoder skips the rest."""

    type: str
    payload: ReplyPayload = msgspec.field(default_factory=ReplyPayload)


_encode = msgspec.json.Encoder().encode
_decode_reply = msgspec.json.Decoder(Reply).decode


@asynccontextmanager
async def socket_caller(
    agent: Agent, tool_name: str, mode: Literal["wait", "submit"] = "wait"
) -> AsyncIterator[Caller]:
    async with (
        aiohttp.ClientSession(headers={"Authorization": f"Bearer {agent.key}"}) as session,
        session.ws_connect(f"{agent.broker_url.rstrip('/')}/connect", decode_text=False) as socket,
    ):

        async def call(payload: Payload) -> object:
            request_id = payload["id"]
            envelope = {
                "version": "1.0",
                "message_id": request_id,
                "agent_id": agent.agent_id,
                "type": "tool.call",
                "timestamp": time.time_ns() // 1_000_000,
                "payload": {"tool_name": tool_name, "request_id": request_id, "mode": mode, "params": payload},
            }
            await socket.send_frame(_encode(envelope), aiohttp.WSMsgType.TEXT)
            while True:
                frame = await socket.receive()
                if frame.type is not aiohttp.WSMsgType.TEXT:
                    raise BenchmarkError(f"{agent.agent_id} expected an envelope, but got {frame}.")
                reply = _decode_reply(frame.data)
                if reply.type == "tool.response" and reply.payload.request_id == request_id:
                    return reply.payload.data
                if reply.type not in PRECEDES_AN_OUTCOME:
                    raise BenchmarkError(f"Call {request_id} was answered with {frame.data.decode()}")

        yield call


@asynccontextmanager
async def sdk_caller(agent: Agent, tool_name: str) -> AsyncIterator[Caller]:
    async with agent.connection() as connection:

        async def call(payload: Payload) -> object:
            response = await connection.call_tool(tool_name, payload, request_id=payload["id"])
            response.raise_for_status()
            return response.data

        yield call
