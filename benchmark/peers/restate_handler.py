"""The Restate service: one handler, whose only journalled step calls the tool."""

import os

import restate
from restate.serde import BytesSerde

from benchmark.peers.worker_tuning import relax_garbage_collector
from reach_cli.bench.http_client import client_builder, send

TOOL_URL = os.environ["TOOL_URL"]
# The JSON stays bytes from end to end, which spares Restate all decoding and inspection of type hints.
AS_BYTES = restate.RunOptions(serde=BytesSerde())

http = client_builder().default_headers({"Content-Type": "application/json"}).build()
service = restate.Service("tool")


async def call_tool(body: bytes) -> bytes:
    response = await send(http.post(TOOL_URL).body_bytes(body))
    return bytes(await response.bytes())


@service.handler(input_serde=BytesSerde(), output_serde=BytesSerde())
async def call(context: restate.Context, body: bytes) -> bytes:
    return await context.run_typed("call the tool", call_tool, AS_BYTES, body)


app = restate.app([service], protocol="bidi")
relax_garbage_collector()
