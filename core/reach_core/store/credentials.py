"""Tools' credentials, read where the call runs: from the environment, or from a mounted file."""

import os
import re
import time
from pathlib import Path

from agent_reach.errors import ReachError
from reach_core.model.credential import NO_CREDENTIAL, Credential
from reach_core.model.definitions import Auth

REREAD_AFTER = 2.0


def variable_for(credential_id: str) -> str:
    return f"REACH_CREDENTIAL_{re.sub(r'[.-]', '_', credential_id).upper()}"


class Credentials:
    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._known: dict[tuple[str, str], tuple[float, Credential]] = {}

    def get(self, auth: Auth) -> Credential:
        """A rotated file takes effect within seconds. Raises `unavailable` when there is no such credential."""
        if auth.credential_id is None:
            return NO_CREDENTIAL
        key, now = (auth.credential_id, auth.mode), time.monotonic()
        known = self._known.get(key)
        if known is None or now - known[0] > REREAD_AFTER:
            known = self._known[key] = now, Credential(self._read(auth.credential_id), basic=auth.mode == "basic")
        return known[1]

    def _read(self, credential_id: str) -> str:
        variable = variable_for(credential_id)
        secret = os.environ.get(variable, "")
        if not secret and self._folder and (path := self._folder / credential_id).is_file():
            secret = path.read_text("utf-8")
        secret = secret.strip()
        if not secret or not secret.isprintable():
            message = f"credential {credential_id} is missing or not one line; the operator must set {variable}"
            raise ReachError("unavailable", f"{message} on every edge and stream process")
        return secret
