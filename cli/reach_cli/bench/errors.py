"""How a benchmark says that it has no figure to give."""

from reach_cli.errors import CommandError


class BenchmarkError(CommandError):
    """A process did not start, or a call failed or came back wrong."""
