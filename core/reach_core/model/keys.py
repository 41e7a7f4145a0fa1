"""API keys. Only their hashes are kept."""

import hashlib
import secrets
from typing import Literal

from msgspec import Struct

Role = Literal["agent", "operator", "auditor"]


class Key(Struct, frozen=True):
    key_id: str
    role: Role
    name: str
    """The agent's id, or a label for the person who holds it."""
    sha256: str
    created_at: int


def new_key(role: Role, name: str, now: int, text: str | None = None) -> tuple[str, Key]:
    """The key to hand out once, and what is stored of it."""
    text = text or new_key_text()
    return text, Key(key_id_of(text), role, name, hash_key(text), now)


def new_key_text() -> str:
    return f"rk_{secrets.token_hex(6)}_{secrets.token_hex(24)}"


def key_id_of(text: str) -> str:
    return text[3:15]


def hash_key(text: str) -> str:
    # The key is 192 random bits, so a slow hash would add nothing.
    return hashlib.sha256(text.encode()).hexdigest()
