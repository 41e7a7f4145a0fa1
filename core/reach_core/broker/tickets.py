"""One caller's interest in one call: what they are told, and when they have waited long enough."""

import asyncio
from collections.abc import Callable

from agent_reach.errors import ErrorInfo
from agent_reach.wire import CallView
from reach_core.broker.ledger import Ledger
from reach_core.broker.views import view_of
from reach_core.model.call import Call, Outcome
from reach_core.store.messages import Message

Answer = Callable[[CallView], None]


class Ticket:
    """Answers a waiting call with its outcome, and a submitted one with its acceptance.

    A ticket that follows the call goes on after that, with progress and the outcome.
    """

    __slots__ = (
        "_answer",
        "_base_url",
        "_ledger",
        "_progress",
        "admitted",
        "call",
        "closed",
        "follows",
        "on_first_answer",
        "state",
        "timer",
        "waits",
    )

    def __init__(self, ledger: Ledger, base_url: str, call: Call, answer: Answer, follows: bool) -> None:
        self.call = call
        self.waits = call.mode == "wait"
        self.follows = follows
        self.state = "queued"
        self.closed = False
        self.timer: asyncio.TimerHandle | None = None
        self.admitted: asyncio.Future[Message] | None = None
        self.on_first_answer: Callable[[], None] | None = None
        """Set for as long as the caller has had no answer."""
        self._ledger = ledger
        self._base_url = base_url
        self._answer = answer
        self._progress: float | None = None

    def listen(self) -> None:
        if not self.closed:
            self._ledger.listen(self.call.call_id, self.update)

    def update(self, state: str, outcome: Outcome | None = None, progress: float | None = None) -> None:
        if outcome.already_started if outcome else state == "running":
            self.accept("running")
        self.state = state
        if outcome:
            self.end(view_of(self._base_url, self.call, state, outcome))
        elif self.follows and progress != self._progress and not self.closed:
            self._progress = progress
            self._answer(view_of(self._base_url, self.call, state, None, progress))

    def accept(self, state: str) -> None:
        if self.on_first_answer and not self.waits:
            self._stop_waiting()
            self._answer(view_of(self._base_url, self.call, state, None))
            if not self.follows:
                self.close()

    def fail(self, error: ErrorInfo) -> None:
        """End the wait, not the call."""
        view = view_of(self._base_url, self.call, self.state, None)
        view.error = error
        self.end(view)

    def end(self, view: CallView) -> None:
        if not self.closed:
            self.close()
            self._answer(view)

    def close(self) -> None:
        """Say no more. The call is not affected."""
        self.closed = True
        self._stop_waiting()
        self._ledger.unlisten(self.call.call_id, self.update)

    def _stop_waiting(self) -> None:
        if self.timer:
            self.timer.cancel()
            self.timer = None
        if release := self.on_first_answer:
            self.on_first_answer = None
            release()
