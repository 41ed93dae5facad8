"""The ways in which a command ends early, each with its exit status."""


class InputError(ValueError):
    """The user's input is wrong; the message names the value and the fix. Exit status 2."""


class AllRefuse(InputError):
    """Every host has raised it, so none is left waiting."""


class RunError(RuntimeError):
    """Work cannot go on, for the reason that the message gives. Exit status 1."""


class Diverged(RunError):
    """The loss has stayed non-finite."""


class Stopped(KeyboardInterrupt):
    """A signal stopped training after it had saved. Exit status 75."""
