"""The `eval` command."""

import argparse
import dataclasses
import json
from typing import Any

from instdisc_jax.cli import runtime
from instdisc_jax.cli.arguments import LAYERS, add_run, open_run


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("eval", help="measure the accuracy of runs, with labels")
    add_run(parser)
    flag = parser.add_argument
    flag("others", nargs="*", metavar="RUN", help="more runs, for one table")
    flag("--protocol", choices=("knn", "svm", "linear", "finetune"), default="knn")
    flag("--data", metavar="SOURCE", help="default: the run's own")
    flag("--layer", help=f"{LAYERS}; default: embedding for knn, else pooled")
    flag("--k", type=int, help="knn: the number of neighbours; by default, as classify chooses it")
    flag("--bank", action="store_true", default=None, help="knn: vote against the memory bank")
    flag("--mirror", action="store_true", default=None, help="average with each mirror image")
    flag("--whiten", action="store_true", default=None, help="by the training features' PCA")
    flag("--whole", action="store_true", default=None, help="see whole pictures, not the crop")
    flag("--augment", action="store_true", default=None, help="linear: the standard protocol")
    flag("--label-fraction", type=float, metavar="SHARE", help="finetune: default 0.1")
    flag("--learning-rate", type=float, metavar="RATE", help="finetune: at batch 256; default 0.01")
    flag("--skip-control", action="store_true", default=None, help="finetune: not from scratch too")
    flag("--out", metavar="DIR", help="finetune: keep the tuned weights there, as a run")
    flag("--epochs", type=int, help="default: 100 for linear --augment, 70 for finetune")
    flag("--seed", type=int, help="of the held-out part, the subset and the crops; default 0")
    flag("--json", action="store_true", help="print a JSON object; for several runs, a list")
    runtime.add_host_flags(parser)
    parser.set_defaults(command=_evaluate, overrides={})


def _evaluate(options: argparse.Namespace) -> None:
    from instdisc_jax import devices
    from instdisc_jax.api.comparing import compare
    from instdisc_jax.evaluate import comparison, protocols, results

    settable = ["eval.k", "eval.temperature", "eval.batch_size"]
    settable += ["data.tfds_dir", "data.workers", "data.processes"]
    names = [options.run, *options.others]
    runs = [open_run(argparse.Namespace(**vars(options) | {"run": x}), *settable) for x in names]
    flags = {f.name: getattr(options, f.name) for f in dataclasses.fields(protocols.Request)}
    if "eval.k" in options.overrides and options.protocol == "knn" and options.k is None:
        flags["k"] = runs[0].settings.eval.k
    if options.others:
        rows = compare(runs, **flags)
        text = json.dumps(rows) if options.json else comparison.table(rows, names)
    else:
        result = runs[0].evaluate(**flags)
        text = json.dumps(result) if options.json else results.describe(result)
    if devices.is_first_host():
        print(text)
