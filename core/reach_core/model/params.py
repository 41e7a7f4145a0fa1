"""Looking inside parameters. What travels on is always the bytes that the agent sent."""

import hashlib
import json
from itertools import islice
from typing import Any

import jsonschema_rs
import msgspec

from agent_reach.errors import ReachError

ParamsValidator = jsonschema_rs.JsonTextValidator
MAX_PROBLEMS = 10
MAX_PROBLEM_LENGTH = 300

# Decimals keep their spelling, so that nothing is rounded on the way into a URL or a fingerprint.
_decode = msgspec.json.Decoder(float_hook=msgspec.Raw).decode
canonical = msgspec.json.Encoder(order="sorted").encode


class Params:
    """Parameters that are well-formed, within the depth limit, and free of repeated keys."""

    __slots__ = ("_what", "canonical", "raw", "value")

    def __init__(self, raw: bytes, max_depth: int, what: str = "params") -> None:
        self.raw, self._what = raw, what
        try:
            self.value = decode_params(raw)
            if raw.count(b"{") + raw.count(b"[") > max_depth and _is_deeper(self.value, max_depth):
                raise RecursionError
        except RecursionError:
            raise too_deep(max_depth) from None
        except msgspec.DecodeError as error:
            raise ReachError("bad_request", f"{what} cannot be read: {error}") from None
        self.canonical = canonical(self.value)
        # A repeated key could show the schema one value and the tool another. Decoding drops its colon.
        if raw.count(b":") != self.canonical.count(b":") or b"\\u003" in raw:
            json.loads(raw, object_pairs_hook=_refuse_repeated_keys)

    def validate(self, validator: ParamsValidator | None) -> None:
        if validator is None or validator.is_valid(self.raw):
            return
        problems = [
            {"path": error.instance_path, "message": _shorten(error.message)}
            for error in islice(validator.iter_errors(self.raw), MAX_PROBLEMS)
        ]
        summary = "; ".join(f"{'.'.join(map(str, [self._what, *p['path']]))}: {p['message']}" for p in problems[:3])
        raise ReachError("invalid_params", summary, details={"problems": problems})

    def pick(self, names: list[str]) -> list[str | None]:
        """The named parameters as text, so that 7 and "7" mean one order."""
        fields = self.value if isinstance(self.value, dict) else {}
        return [None if fields.get(name) is None else as_text(fields[name]) for name in names]


def decode_params(raw: bytes) -> Any:
    return _decode(raw)


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else canonical(value).decode()


def digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=16).hexdigest()


def too_deep(max_depth: int) -> ReachError:
    return ReachError("too_large", f"the JSON is nested too deeply; the depth limit is {max_depth} levels")


def compile_schema(schema: Any) -> ParamsValidator:
    """Draft 2020-12 unless `$schema` says otherwise. Raises ValueError for a bad schema or a remote reference."""
    if not isinstance(schema, dict | bool):
        raise ValueError("a schema is an object, true or false")
    try:
        return ParamsValidator(json.dumps(schema), offline=True)
    except jsonschema_rs.ValidationError as error:
        raise ValueError(_shorten(error.message)) from None
    except jsonschema_rs.ReferencingError as error:
        raise ValueError(str(error)) from None


def _shorten(message: str) -> str:
    """Messages quote the offending value, which may be huge; the rule that it broke comes last."""
    half = MAX_PROBLEM_LENGTH // 2
    return message if len(message) <= MAX_PROBLEM_LENGTH else f"{message[:half]} ... {message[-half:]}"


def _is_deeper(value: Any, max_depth: int) -> bool:
    level = [value] if type(value) in (dict, list) else []
    for _ in range(max_depth):
        children = (child for each in level for child in (each.values() if type(each) is dict else each))
        if not (level := [child for child in children if type(child) in (dict, list)]):
            return False
    return True


def _refuse_repeated_keys(pairs: list[tuple[str, Any]]) -> None:
    seen = set()
    for key, _ in pairs:
        if key in seen:
            raise ReachError("bad_request", f"the key {key[:100]!r} appears twice in one object")
        seen.add(key)
