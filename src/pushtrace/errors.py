"""The one exception that pushtrace raises on purpose."""


class PushtraceError(Exception):
    """Trouble that the user can mend. The message is one line, with the cause and the cure."""
