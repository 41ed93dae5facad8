"""The commands that train: `train` and `table`."""

import argparse
import re
from pathlib import Path
from typing import Any

from instdisc_jax.cli import runtime
from instdisc_jax.cli.arguments import SOURCE, TRUST, overrides
from instdisc_jax.data import readings
from instdisc_jax.errors import InputError

_KEYS = "Any key can be set with --config.KEY=VALUE, such as --config.train.epochs=10."


def add_commands(commands: Any) -> None:
    train = commands.add_parser("train", help="train a run, or go on with it", epilog=_KEYS)
    train.add_argument("source", nargs="?", metavar="SOURCE", help=SOURCE)
    train.add_argument(
        "--config", metavar="FILE|PRESET|RUN", help="default: auto, adapt, distill or demo"
    )
    train.add_argument("--workdir", metavar="DIR", help="default: runs/PRESET-SOURCE")
    train.add_argument("--init", metavar="RUN|hf:OWNER/NAME", help="start from those weights")
    train.add_argument(
        "--teacher", metavar="RUN|hf:OWNER/NAME", help="a quick encoder learns from it"
    )
    train.add_argument("--minutes", type=float, metavar="N", help="train for as long as fits")
    train.add_argument("--trust-code", action="store_true", help=TRUST)
    runtime.add_host_flags(train)
    train.set_defaults(command=_train, overrides={})

    table = commands.add_parser("table", help="train and evaluate a table's rows", epilog=_KEYS)
    tables = ("cifar10", "imagenet", "dim", "fraction", "negatives", "proximal")
    table.add_argument("name", choices=tables)
    table.add_argument("source", nargs="?", metavar="SOURCE", help="default: the paper's data")
    table.add_argument("--demo", action="store_true", help="a tiny encoder on the demo's images")
    table.add_argument("--rows", metavar="1,2,...", help="only these; 0 is the untrained row")
    table.add_argument("--workdir", metavar="DIR", help="default: runs/table-NAME-SOURCE")
    runtime.add_host_flags(table)
    table.set_defaults(command=_table, overrides={})


def _name(source: str) -> str:
    reading, source = readings.parse(source)
    path = Path(source).expanduser().resolve()
    name = path.parent.name if re.fullmatch(r"\d+\.\d+\.\d+", path.name) else path.name
    return re.sub(r"[^\w.-]+", "-", reading.value + name.removeprefix("tfds:"))


def _workdir(preset: str, source: str, init: str) -> str:
    file = Path(preset).resolve()
    stem = file.parent.name if file.name == "run.json" else Path(preset).stem
    return f"runs/{stem}-{_name(source)}" + (f"-from-{_name(init)}" if init else "")


def _preset_for(changes: dict[str, Any], workdir: str | None) -> str:
    """Returns the preset to use: `adapt` for pretrained weights, unless begun otherwise."""
    from instdisc_jax.convert.importing import is_model
    from instdisc_jax.data.paths import locate
    from instdisc_jax.runs.layout import read_manifest

    if changes.get("teacher"):
        return "distill"
    source, init = changes["data.source"], changes.get("init", "")
    usual = "demo" if source == "demo" else "auto"
    begun = locate(workdir or _workdir(usual, source, init))
    if (begun / "run.json").exists():
        config = read_manifest(begun).settings
        if config.teacher:
            return "distill"
        by_preset = config.model.frozen and "model.frozen" not in changes
        return "adapt" if by_preset or config.model.head == "adapter" else usual
    if not init or is_model(init):
        return "adapt" if init else usual
    return (
        "adapt" if read_manifest(locate(init)).settings.model.head in ("none", "adapter") else usual
    )


def _train(options: argparse.Namespace) -> None:
    from instdisc_jax.config import preset, updated, validate

    changes = overrides(options, options.source)
    changes |= {key: x for key in ("init", "teacher") if (x := getattr(options, key))}
    if options.minutes is not None:
        if "train.epochs" in changes or not options.minutes > 0:
            raise InputError("--minutes must be above 0, and given without --config.train.epochs.")
        changes["train.minutes"] = options.minutes
    if not options.config and "data.source" not in changes:
        raise InputError("Say what to train on: instdisc train FOLDER, or --config=PRESET.")
    name = options.config or _preset_for(changes, options.workdir)
    config = updated(preset(name, trust_code=options.trust_code), changes)
    validate(config)
    workdir = _workdir(name, config.data.source, config.teacher or config.init)

    from instdisc_jax.api.training import train

    train(config, options.workdir or workdir, trust_code=options.trust_code)


def _table(options: argparse.Namespace) -> None:
    from instdisc_jax import devices
    from instdisc_jax.training import tables

    changes = (tables.DEMO_SCALE if options.demo else {}) | overrides(options, options.source)
    source = f"-{_name(changes['data.source'])}" if "data.source" in changes else ""
    workdir = options.workdir or f"runs/table-{options.name}{source}"
    text = tables.fill(options.name, changes, workdir, options.rows)
    if devices.is_first_host():
        print(text)
