"""The one exception that pushtrace raises on purpose, and its one warning."""

import errno

FINDINGS, TROUBLE = 1, 2
"""Exit statuses: a verb found what it checks for, or could not do its work."""
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class PushtraceError(Exception):
    """Trouble that the user can mend. The message is one line, with the cause and the cure."""


class NoGpu(PushtraceError):
    """This machine has no GPU that could be opened."""


class PushtraceWarning(UserWarning):
    """What a verb would say on standard error, such as that a recording lost records."""
