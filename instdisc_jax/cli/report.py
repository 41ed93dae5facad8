"""The `report` command."""

import argparse
from typing import Any

from instdisc_jax.cli.arguments import add_command, open_for_pictures
from instdisc_jax.cli.duplicates import add_comparison_flags


def add_commands(commands: Any) -> None:
    flag = add_command(
        commands, "report", "write a page for exploring, cleaning and labelling", _report
    )
    add_comparison_flags(flag)
    flag("--out", metavar="FILE.html", help="default: RUN/report.html")


def _report(options: argparse.Namespace) -> None:
    from instdisc_jax.cli.output import destination

    run = open_for_pictures(options)
    path = destination(options.out or str(run.path / "report.html"), ".html", ".htm")
    run.report(path, options.gallery, options.against, options.threshold, _same_run(options))
    print(path)


def _same_run(options: argparse.Namespace) -> tuple[str, ...]:
    """Returns the flags that another command needs to open the run as this one has."""
    flags = [f"--config.{key}={text}" for key, text in options.overrides.items()]
    if options.step is not None:
        flags.append(f"--step={options.step}")
    if options.trust_code:
        flags.append("--trust-code")
    return tuple(flags)
