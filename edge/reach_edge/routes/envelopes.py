"""Envelopes over plain HTTP: a session that lasts one request."""

import asyncio

import msgspec
from starlette.responses import Response

from agent_reach.errors import ReachError
from agent_reach.wire import CallView, Envelope, Reply
from reach_edge.decoding import decode
from reach_edge.routing import Ask, Routes, error_response, json_response
from reach_edge.session import Session

routes = Routes()
MOST_ENVELOPES = 1000
ONE_OR_MANY = Envelope | list[Envelope]


@routes.add(
    "POST", "/v1/envelopes", ("agent",), body=ONE_OR_MANY, answer=ONE_OR_MANY, reads_own_input=True, without_redis=True
)
async def exchange(ask: Ask) -> Response:
    """Send an envelope and get its answer, or a list of them, taken in order, and get the list of answers."""
    settings = ask.edge.settings
    body = await ask.read(settings.max_document_bytes)
    many = body.lstrip().startswith(b"[")
    messages = (
        [bytes(raw) for raw in decode(body, list[msgspec.Raw], "the body", settings.max_json_depth)] if many else [body]
    )
    if len(messages) > MOST_ENVELOPES:
        raise ReachError("too_large", f"one request may hold up to {MOST_ENVELOPES} envelopes")

    answers: list[tuple[Envelope, Reply]] = []
    answered = asyncio.Event()

    def collect(envelope: Envelope, reply: Reply) -> None:
        answers.append((envelope, reply))
        answered.set()

    session = Session(ask.edge, ask.identity, collect, push="any")
    try:
        asked = [session.receive(message) for message in messages]
        while session.owes_an_answer:
            answered.clear()
            await answered.wait()
    finally:
        session.close()
    if many:
        place = {message_id: index for index, message_id in enumerate(asked)}
        return json_response(sorted((envelope for envelope, _ in answers), key=lambda each: place[each.in_reply_to]))
    envelope, reply = answers[0]
    return error_response(CallView(error=reply.error), envelope) if reply.error else json_response(envelope)
