"""How two processes tell that they have seen the same payloads."""

import zlib

import msgspec

from reach_cli.bench.payloads import Payload


class Tally(msgspec.Struct, array_like=True):
    """Equal for the same payloads in any order, and unequal if one is missing, repeated or changed."""

    count: int = 0
    checksum: int = 0

    def add(self, payload: Payload) -> None:
        self.count += 1
        self.checksum += zlib.crc32((payload["id"] + payload["text"]).encode())
