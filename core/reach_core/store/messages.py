"""What the Redis script says about a call, in a reply or by mail."""

from msgspec import DecodeError, Raw, Struct, msgpack
from msgspec.json import Decoder, encode

from reach_core.logs import log
from reach_core.model.call import Call, Outcome

_decode_call = Decoder(Call).decode
_decode_outcome = Decoder(Outcome).decode


class Message(Struct, omit_defaults=True, gc=False):
    """The script's MessagePack has no binary type, so nested records are JSON text."""

    kind: str = ""
    """For mail: update, turn (claim it), run (it is yours), abort, registry, pause, events, serving;
    and between a caller's node and a provider's: invoke, invoked, withdraw."""
    id: str = ""
    state: str = ""
    phase: str | None = None
    """None once the call has ended."""
    token: str = ""
    """Whoever has the current one may end the call."""
    call: str | None = None
    outcome: str | None = None
    params: str | None = None
    progress: float | None = None
    notes: list[str] | None = None
    job: str | None = None
    heard: int = 0
    seq: int | None = None
    held: bool = False
    ran: bool = False
    """The tool may have been reached."""
    in_doubt: bool = False
    """An earlier run ended without a verdict."""
    setbacks: int = 0
    rerunnable: bool = False
    refusal: str | None = None
    cause: str | None = None
    wait: int = 0
    offer: str = ""
    sender: str = ""
    trace_id: str | None = None
    body: str | None = None
    asked_at: float = 0.0
    """Local monotonic time at which the run that produced this was first sent."""

    def read_call(self) -> Call:
        assert self.call is not None
        call = _decode_call(self.call)
        call.params = (self.params or "").encode()
        return call

    def read_outcome(self) -> Outcome | None:
        return None if self.outcome is None else _decode_outcome(self.outcome)


def as_text(value: object) -> str:
    return encode(value).decode()


_decode_list, _decode_message = msgpack.Decoder(list[Raw]).decode, msgpack.Decoder(Message).decode


def read_mail(packed: bytes | Raw) -> list[Message]:
    """Each message by itself, so that one which cannot be read costs no other."""
    mail = []
    for each in _decode_list(packed):
        try:
            mail.append(_decode_message(each))
        except DecodeError as error:
            log.error("a message could not be read", error=str(error))
    return mail
