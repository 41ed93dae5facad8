"""The ways in which a command ends early, and how their messages and the log stay plain text."""

import logging
import re
import signal

# Control codes but for tabs and line ends, and the marks that reorder text.
_CONTROL = re.compile("[\0-\b\v-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def stop_signals() -> list[signal.Signals]:
    """Returns the signals that ask for a stop. Windows has no SIGHUP, and nohup ignores it."""
    hangup = getattr(signal, "SIGHUP", None)
    heeded = [hangup] if hangup and signal.getsignal(hangup) != signal.SIG_IGN else []
    return [signal.SIGINT, signal.SIGTERM, *heeded]


def printable(text: str) -> str:
    """Returns the text with the codes spelled out that a terminal would obey, as in a file name."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


class _PrintableLog(logging.Handler):
    """Makes the package's records printable before any other handler gets them."""

    def emit(self, record: logging.LogRecord) -> None:
        record.msg, record.args = printable(record.getMessage()), ()
        alone = _log.handlers == [self] and not logging.root.handlers
        if alone and logging.lastResort and record.levelno >= logging.lastResort.level:
            logging.lastResort.handle(record)  # As Python does where there is no handler.


_log = logging.getLogger("instdisc_jax")
_log.addHandler(_PrintableLog())


class _Printable(Exception):
    def __str__(self) -> str:
        return printable(super().__str__())


class InputError(_Printable, ValueError):
    """The user's input is wrong; the message names the value and the fix. Exit status 2."""


class AllRefuse(InputError):
    """Every host has raised it, so none is left waiting."""


class RunError(_Printable, RuntimeError):
    """Work cannot go on, for the reason that the message gives. Exit status 1."""


class Diverged(RunError):
    """The loss has stayed non-finite."""


class Stopped(KeyboardInterrupt):
    """A signal stopped training after it had saved. Exit status 75."""
