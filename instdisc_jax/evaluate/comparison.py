"""Several runs' results side by side, with the keys in which the runs differ."""

import json
import os
from collections.abc import Iterable, Sequence
from typing import Any

from instdisc_jax.evaluate.results import Result
from instdisc_jax.runs.snapshot import Snapshot
from instdisc_jax.settings.keys import KEYS

_SHOWN_THOUGH_FREE = "data.source", "eval.temperature"
_CONDITIONS = "data", "step", "method", "count"  # Of a result. They get a column if they differ.


def _differing(rows: Sequence[dict[str, Any]], keys: Iterable[str]) -> list[str]:
    return [key for key in keys if any(row.get(key) != rows[0].get(key) for row in rows)]


def rows(runs: Sequence[Snapshot], results: Iterable[Result]) -> list[Result]:
    """Returns each result with its `run`, and with the `config` keys in which the runs differ."""
    configs = [json.loads(json.dumps(run.settings.flat())) for run in runs]  # No tuples.
    keys = dict.fromkeys(key for config in configs for key in config)
    kept = [x for x in keys if x not in KEYS or not KEYS[x].free or x in _SHOWN_THOUGH_FREE]
    differing = _differing(configs, kept)
    return [
        {"run": os.fspath(run.path), "config": {key: config.get(key) for key in differing}} | result
        for run, config, result in zip(runs, configs, results, strict=True)
    ]


def table(found: Sequence[Result], names: Sequence[str]) -> str:
    """Returns the `rows` as lines of text, with these names for their runs."""
    conditions, keys = _differing(found, _CONDITIONS), list(found[0]["config"])
    if "data.source" in keys and all(x["data"] == x["config"]["data.source"] for x in found):
        conditions.remove("data")
    control = ["from scratch"] if "scratch" in found[0] else []
    lines = [["run", *keys, *conditions, "top-1", "95% interval", "top-5", *control]]
    for name, row in zip(names, found, strict=True):
        values = [*row["config"].values(), *(row[key] for key in conditions)]
        figures = [f"{row['top1']:.2f}", "{:.1f} to {:.1f}".format(*row["top1_interval"])]
        figures += [f"{row['top5']:.2f}", *(f"{row['scratch']['top1']:.2f}" for _ in control)]
        lines.append([name, *("-" if x in (None, "") else str(x) for x in values), *figures])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    text = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
    common = [] if "method" in conditions else [found[0]["method"]]
    common += [f"layer {found[0]['layer']}"]
    common += [] if "count" in conditions else [f"{found[0]['count']} images"]
    if copied := max(row.get("copies_in_training", 0) for row in found):
        common += [f"up to {copied} have a copy in training"]
    return "\n".join([*text, "; ".join(common) + "."])
