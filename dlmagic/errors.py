"""The errors that dlmagic itself raises."""


class RunError(RuntimeError):
    """A run ended without finishing its cell."""


class RunCrashed(RunError):
    """The process that ran the cell died."""


class RunTimeout(RunError):
    """The cell waited longer for a loader than --timeout allows."""


class LaunchError(RunError):
    """The cell cannot be run in the way that was asked."""


class CannotSend(Exception):
    """Something cannot be copied to another process. The message says why."""


class FindingsError(AssertionError):
    """Raised by `Run.raise_on_findings`."""


class Refusal(Exception):
    """A command cannot do what was asked. The message is one line, and says what to do instead."""
