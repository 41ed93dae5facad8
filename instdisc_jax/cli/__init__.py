"""The `instdisc` command. Its modules import JAX only inside a command, so --help is instant."""

import argparse
import contextlib
import gc
import importlib.metadata
import io
import logging
import os
import sys
import traceback
from collections.abc import Sequence
from typing import NoReturn

from instdisc_jax.cli import (
    converting,
    duplicates,
    evaluating,
    gallery,
    process,
    report,
    runtime,
    training,
)
from instdisc_jax.errors import AllRefuse, InputError, RunError, printable


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: object):
        super().__init__(allow_abbrev=False, **options)  # type: ignore[arg-type]

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see {self.prog} --help.")


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(
        prog="instdisc",
        description="Image embeddings without labels. Try: instdisc train demo",
        epilog="Exit status: 0 done; 2 wrong input; 75 saved and stopped by a signal; 1 else.",
    )
    version = importlib.metadata.version("instdisc_jax")
    parser.add_argument("--version", action="version", version=f"instdisc {version}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in training, evaluating, gallery, duplicates, report, converting:
        module.add_commands(commands)
    if arguments and arguments[0] not in (*commands.choices, "-h", "--help", "--version"):
        source = arguments[0] == "demo" or ":" in arguments[0] or os.path.isdir(arguments[0])
        if source or arguments[0].startswith("-"):
            arguments = ["train", *arguments]

    # argparse cannot know the --config.KEY flags, so they are taken out first.
    overrides, rest, remaining = {}, [], iter(arguments)
    for argument in remaining:
        if argument.startswith("--config."):
            key, equals, text = argument.removeprefix("--config.").partition("=")
            overrides[key] = text if equals else next(remaining, "")
        else:
            rest.append(argument)
    options = parser.parse_args(rest)
    if overrides and not hasattr(options, "overrides"):
        raise InputError(f"{rest[0]} takes no --config.{next(iter(overrides))}.")
    options.overrides = overrides
    return options


def main(arguments: Sequence[str]) -> int:
    """Runs a command, and gives its exit status."""
    try:
        options = _parse(arguments)
        with runtime.logging_to_stderr():
            runtime.start_jax(options)
            with contextlib.redirect_stdout(runtime.PrintableOutput(sys.stdout)):
                options.command(options)
                sys.stdout.flush()
        return 0
    except InputError as error:
        status = _fail(f"error: {error}", 2)
        if isinstance(error, AllRefuse):  # Host 0 must outlive the others, or they are aborted.
            sys.modules["jax"].distributed.shutdown()
        return status
    except KeyboardInterrupt as error:
        return _fail(str(error) or process.STOPPED, 75)
    except BrokenPipeError:  # As when piped into `head`.
        return 0
    except Exception as error:
        from instdisc_jax.data.paths import is_outage

        if is_outage(error) and not isinstance(error, RunError):
            return _fail(f"error: The bucket does not answer: {str(error) or 'timed out'}.", 1)
        if isinstance(error, OSError) and error.filename and error.strerror:
            return _fail(f"error: {error.filename}: {error.strerror}.", 1)
        if isinstance(error, RunError | OSError):
            return _fail(f"error: {error}", 1)
        return _fail(traceback.format_exc().rstrip(), 1)


def _fail(message: str, status: int) -> int:
    with contextlib.suppress(OSError):
        print(printable(message), file=sys.stderr)
    return status


def run() -> NoReturn:
    status = _main_in_own_process() if process.is_the_command() else main(sys.argv[1:])
    process.flush_or_drop_output()
    if status in (1, 2) and runtime.is_distributed():
        # An orderly exit would wait for the other hosts, which are waiting for us.
        logging.shutdown()
        os._exit(status)
    sys.exit(status)


def _main_in_own_process() -> int:
    if settings := runtime.huge_pages():  # glibc reads them only as a process starts.
        os.execve(sys.executable, sys.orig_argv, os.environ | settings)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # For file names that are not text.
    sys.unraisablehook = runtime.hide_closed_loop_errors
    gc.set_threshold(20_000)  # Importing JAX makes many objects, and next to no garbage.
    interrupter = process.Interrupter()
    status = main(sys.argv[1:])
    interrupter.ended(status)
    gc.freeze()  # Else Python would sweep them all as it exits.
    return status
