"""Results of any size: small ones inline, large ones streamed to the blob store and back to their owner."""

import hashlib
import os
import re
from collections.abc import AsyncIterator

from agent_reach.errors import ReachError
from agent_reach.wire import ResultRef, body_as_json
from reach_core.broker.node import Node
from reach_core.model.call import Call
from reach_core.store.blobs import folder_of

AFTER_WAITING_READ_MS = 600_000
WHILE_WRITING_MS = 86_400_000
RESULTS_PATH = "/v1/results/"
_NAME = re.compile(r"(\w+)\.([0-9a-f]{16}\.(?:json|bin))")


def path_of(agent_id: str, ref: ResultRef) -> str:
    owner, _, file = ref.url.removeprefix(RESULTS_PATH).partition(".")
    return f"{folder_of(agent_id, owner)}/{file}"


class Results:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._blobs = node.blobs
        self._inline = node.settings.max_inline_bytes

    async def collect(self, call: Call, body: bytes | AsyncIterator[bytes], content_type: str) -> bytes | ResultRef:
        rest = None
        if not isinstance(body, bytes):
            head, rest = bytearray(), body
            async for chunk in rest:
                head += chunk
                if len(head) > self._inline:
                    break
            body = bytes(head)
        if len(body) <= self._inline:
            return body_as_json(body, content_type)
        try:
            return await self._store(call, body, rest, content_type)
        except ReachError as error:
            error.already_started = True
            raise

    async def open(self, agent_id: str, name: str) -> tuple[int, AsyncIterator[bytes]]:
        """The size and content of one of the agent's own results."""
        match = _NAME.fullmatch(name)
        if not match or not await self._node.soon(self._blobs.is_kept(folder := folder_of(agent_id, match[1]))):
            raise ReachError("not_found", "there is no such result of yours; a result expires with its call")
        path = f"{folder}/{match[2]}"
        return await self._blobs.size(path), self._blobs.stream(path)

    async def _store(self, call: Call, head: bytes, rest: AsyncIterator[bytes] | None, content_type: str) -> ResultRef:
        limit = self._node.settings.max_result_bytes
        owner = call.batch_id or call.call_id
        folder = folder_of(call.agent_id, owner)
        file = f"{os.urandom(8).hex()}.{'json' if 'json' in content_type else 'bin'}"
        sha256, size = hashlib.sha256(), 0

        def counted(chunk: bytes) -> bytes:
            nonlocal size
            size += len(chunk)
            if size > limit:
                raise ReachError("too_large", f"the result is over the limit of {limit} bytes (REACH_MAX_RESULT_BYTES)")
            sha256.update(chunk)
            return chunk

        async def chunks() -> AsyncIterator[bytes]:
            yield counted(head)
            if rest:
                async for chunk in rest:
                    yield counted(chunk)

        # A recorded call sets the exact expiry when it ends.
        await self._blobs.keep(folder, WHILE_WRITING_MS if call.recorded else AFTER_WAITING_READ_MS)
        await self._blobs.write(f"{folder}/{file}", chunks())
        if not call.recorded:
            await self._blobs.keep(folder, AFTER_WAITING_READ_MS)
        return ResultRef(f"{RESULTS_PATH}{owner}.{file}", size, sha256.hexdigest(), content_type)
