class CommandError(Exception):
    """A failure that the user can mend. Its message is printed without a traceback, and the exit code is 1."""
