"""Signing the grant that goes with each invocation of a provider."""

import hmac
from functools import cache

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from pydantic import SecretStr

from agent_reach.errors import ReachError
from agent_reach.wire_providers import GrantClaims


@cache
def _key(signing_secret: SecretStr | None) -> Ed25519PrivateKey:
    if signing_secret is None:
        raise ReachError("bad_request", "providers are off until the operator sets REACH_SIGNING_SECRET on every node")
    return Ed25519PrivateKey.from_private_bytes(
        hmac.digest(signing_secret.get_secret_value().encode(), b"grant", "sha256")
    )


def grant_key(signing_secret: SecretStr | None) -> str:
    """The public key, in hex."""
    return _key(signing_secret).public_key().public_bytes_raw().hex()


def sign_grant(signing_secret: SecretStr | None, claims: GrantClaims) -> tuple[str, str]:
    """The claims' text, and its signature in hex."""
    text = msgspec.json.encode(claims)
    return text.decode(), _key(signing_secret).sign(text).hex()
