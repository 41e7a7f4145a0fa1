"""One test's tools and agents on a cluster, under names that no other test uses."""

import asyncio
import itertools
import json
import secrets
from contextlib import AsyncExitStack
from dataclasses import dataclass

import aiohttp
from websockets.asyncio.client import connect

from agent_reach import AgentConnection
from tests.harness.cluster import REACH, clean_env
from tests.harness.tool import FakeTool, echo


@dataclass
class Answer:
    status: int
    body: bytes
    headers: object

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def error(self):
        return self.json["error"]

    @property
    def code(self):
        return self.error["code"]


@dataclass
class Run:
    code: int
    out: str
    err: str


class Client:
    """Plain HTTP with one key."""

    def __init__(self, scene, key):
        self.scene, self.key = scene, key
        self.headers = {"Authorization": f"Bearer {key}"} if key else {}

    async def request(self, method, path, json=None, edge=0, headers=None, **options):
        url = path if path.startswith("http") else self.scene.cluster.edges[edge].url + path
        async with self.scene.http.request(
            method, url, json=json, headers=self.headers | (headers or {}), **options
        ) as got:
            return Answer(got.status, await got.read(), got.headers)

    async def get(self, path, **options):
        return await self.request("GET", path, **options)

    async def post(self, path, json=None, **options):
        return await self.request("POST", path, json, **options)


class RawSocket:
    """An agent that knows nothing but the wire protocol."""

    def __init__(self, agent_id, socket):
        self.agent_id, self.socket = agent_id, socket
        self._ids = itertools.count(1)

    async def send(self, type, payload, **fields):
        envelope = {"version": "1.0", "message_id": f"m-{next(self._ids)}", "agent_id": self.agent_id} | fields
        await self.socket.send(json.dumps(envelope | {"type": type, "payload": payload}))
        return envelope["message_id"]

    async def call(self, tool, params, **payload):
        return await self.send("tool.call", {"tool_name": tool.name, "params": params} | payload)

    async def receive(self, timeout=15):
        return json.loads(await asyncio.wait_for(self.socket.recv(), timeout))


class Agent(Client):
    def __init__(self, scene, agent_id, key):
        super().__init__(scene, key)
        self.id = agent_id

    async def call(self, tool, params=None, edge=0, **fields):
        body = {"tool_name": getattr(tool, "name", tool), "params": {} if params is None else params}
        return await self.post("/v1/calls", body | fields, edge=edge)

    async def submit(self, tool, params=None, **fields):
        answer = await self.call(tool, params, mode="submit", **fields)
        assert answer.status == 202, answer.body
        return answer.json["call_id"]

    async def outcome(self, call_id, wait=15, edge=0):
        return (await self.get(f"/v1/calls/{call_id}?wait={wait}", edge=edge)).json

    async def connect(self, edge=0, **options):
        edges = self.scene.cluster.edges
        urls = edges[edge].url if isinstance(edge, int) else edge
        return await self.scene.exits.enter_async_context(AgentConnection(self.id, urls, self.key, **options))

    async def socket(self, edge=0):
        url = self.scene.cluster.edges[edge].url.replace("http", "ws") + "/connect"
        opening = connect(url, additional_headers=self.headers, max_size=None, max_queue=None, close_timeout=0.2)
        return RawSocket(self.id, await self.scene.exits.enter_async_context(opening))


class Scene:
    def __init__(self, cluster):
        self.cluster = cluster
        self.space = f"s{secrets.token_hex(4)}"
        self.operator = Client(self, cluster.operator_key)
        self.exits = AsyncExitStack()
        self._numbers = itertools.count(1)

    async def __aenter__(self):
        self.http = await self.exits.enter_async_context(aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)))
        return self

    async def __aexit__(self, *exc_info):
        await self.exits.aclose()

    async def apply(self, tools=(), agents=(), **options):
        answer = await self.operator.post("/v1/admin/apply", {"manifest": {"tools": tools, "agents": agents}} | options)
        assert answer.status == 200, answer.body
        return answer.json

    async def server(self, handler=echo):
        server = await FakeTool(handler).start()
        self.exits.push_async_callback(server.stop)
        return server

    async def tool(self, handler=echo, **definition):
        """A running tool, registered. It is a write unless `effect` says otherwise."""
        tool = await self.server(handler)
        tool.name = f"{self.space}.tool{next(self._numbers)}"
        tool.definition = {"name": tool.name} | ({} if "endpoints" in definition else {"endpoint": tool.url})
        await self.redefine(tool, **definition)
        return tool

    async def redefine(self, tool, **changes):
        tool.definition |= changes
        await self.apply([tool.definition])

    async def agent(self, **definition):
        """An agent that may call this scene's tools, with a key."""
        agent_id = f"{self.space}_agent{next(self._numbers)}"
        await self.apply(agents=[{"agent_id": agent_id, "allow": [f"{self.space}.*"]} | definition])
        return Agent(self, agent_id, await self.key("agent", agent_id))

    async def key(self, role, name):
        return (await self.operator.post("/v1/admin/keys", {"role": role, "name": name})).json["key"]

    async def start_reach(self, *arguments, key=None, **options):
        env = clean_env() | {"REACH_URL": self.cluster.edges[0].url, "REACH_KEY": key or self.cluster.operator_key}
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
        return await asyncio.create_subprocess_exec(*REACH, *map(str, arguments), env=env, **pipes, **options)

    async def reach(self, *arguments, stdin=b"", **options):
        """Run the CLI as a subprocess, as the operator unless `key` is given."""
        process = await self.start_reach(*arguments, **options)
        out, err = await process.communicate(stdin)
        return Run(process.returncode, out.decode(), err.decode())
