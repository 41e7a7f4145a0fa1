"""The one error of this package."""

from collections.abc import Iterator
from contextlib import contextmanager

from reach_cli.errors import CommandError


class EmbeddedError(CommandError):
    """An embedded service could not be installed or started. The message names the cause and the remedy."""


@contextmanager
def explain_os_errors(problem: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise EmbeddedError(f"{problem}: {error}. {remedy}") from error
