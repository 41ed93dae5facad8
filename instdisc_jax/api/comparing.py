"""`compare`, which evaluates several runs alike."""

import os
from collections.abc import Iterable
from typing import Any

from instdisc_jax.api.run import Run
from instdisc_jax.errors import InputError
from instdisc_jax.evaluate import comparison


def compare(
    runs: Iterable[Run | str | os.PathLike[str]], protocol: str = "knn", **options: Any
) -> list[dict[str, Any]]:
    """Returns what `instdisc eval RUN RUN... --json` prints. `options` are those of `evaluate`."""
    opened = [run if isinstance(run, Run) else Run.load(run) for run in runs]
    if options.get("out") and len(opened) > 1:
        raise InputError("--out keeps the weights of one run; give only one.")
    for run in opened:
        _ = run.architecture  # Any refusal comes before the work.
    return comparison.rows(opened, [run.evaluate(protocol, **options) for run in opened])
