"""A TCP proxy between two of a test's own processes, which can lose replies and cut connections."""

import asyncio
from contextlib import suppress


class Proxy:
    def __init__(self, target_port):
        self.target_port = target_port
        self.drops_replies = False
        self.dropped = 0
        self._writers = set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._connect, "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        return self

    async def __aexit__(self, *exc_info):
        self._server.close()
        self.cut()

    def cut(self):
        self.drops_replies = False
        while self._writers:
            self._writers.pop().transport.abort()

    async def _connect(self, client_reader, client_writer):
        with suppress(OSError, asyncio.CancelledError):
            self._writers.add(client_writer)
            reader, writer = await asyncio.open_connection("127.0.0.1", self.target_port)
            self._writers.add(writer)
            await asyncio.gather(self._pump(client_reader, writer, False), self._pump(reader, client_writer, True))
        client_writer.close()

    async def _pump(self, reader, writer, is_reply):
        while data := await reader.read(1 << 16):
            if is_reply and self.drops_replies:
                self.dropped += 1
            else:
                writer.write(data)
        writer.close()
