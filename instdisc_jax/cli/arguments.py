"""Arguments that several commands share, and the run that they name."""

import argparse
from collections.abc import Callable
from typing import Any

from instdisc_jax.errors import InputError

SOURCE = "a folder of pictures; .csv, .parquet, .tar or .npz files; tfds:NAME; demo; synthetic:N"
TRUST = "import the encoder or loss that the run names"
LAYERS = "conv1 to conv5, block1 and up, grid, pooled, inner, head or embedding"


def add_run(parser: argparse.ArgumentParser, step: bool = True) -> None:
    parser.add_argument("run", metavar="RUN", help="the work directory of a training or an import")
    parser.set_defaults(step=None)
    if step:
        parser.add_argument("--step", type=int, metavar="N", help="default: the newest checkpoint")
    parser.add_argument("--trust-code", action="store_true", help=TRUST)


def open_run(options: argparse.Namespace, *settable: str) -> Any:
    from instdisc_jax.api.run import Run
    from instdisc_jax.config import validate

    run = Run.load(options.run, options.step, trust_code=options.trust_code)
    validate(changes := overrides(options))
    run.settings = run.settings.replace(changes)
    if fixed := changes.keys() - set(settable):
        raise InputError(f"This command cannot change {min(fixed)}, only {', '.join(settable)}.")
    _ = run.architecture  # Any refusal comes before the work.
    return run


def overrides(options: argparse.Namespace, source: str | None = None) -> dict[str, Any]:
    from instdisc_jax.config import parse

    changes = {key: parse(key, text) for key, text in options.overrides.items()}
    if source is not None and changes.setdefault("data.source", source) != source:
        raise InputError(f"Both {source} and data.source={changes['data.source']} are given.")
    return changes


def add_command(
    commands: Any,
    name: str,
    purpose: str,
    command: Callable[[argparse.Namespace], None],
    gallery: str = "the run's pictures",
) -> Any:
    """Adds a command that uses a run on pictures, and returns its `add_argument`."""
    epilog = "--config.data.white_level=N reads deep files otherwise than the run does."
    parser = commands.add_parser(name, help=purpose, description=purpose, epilog=epilog)
    add_run(parser)
    if gallery:
        parser.add_argument("--gallery", metavar="SOURCE", help=f"default: {gallery}")
    parser.set_defaults(command=command, overrides={})
    return parser.add_argument


def open_for_pictures(options: argparse.Namespace) -> Any:
    return open_run(options, "data.white_level", "data.shown_bands")


def shown(name: str) -> str:
    """Returns the name for printing: quoted if it holds a line break or control codes."""
    return name if name.isprintable() else repr(name)
