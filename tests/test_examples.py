"""The examples of variants, cut to four steps of a small encoder."""

import runpy
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from support import ROOT, assert_same, finish, spawn, stored

import instdisc_jax
from instdisc_jax.config import updated
from instdisc_jax.data.feed import Feed
from instdisc_jax.runs import checkpoint

pytestmark = pytest.mark.slow

NAMES = "moco", "supervised_nca", "own_augmentation", "thirteen_bands"
QUICK = {"train.batch_size": 16, "train.epochs": 2, "checkpoint.every_steps": 2}
QUICK |= {"optim.name": "sgd", "optim.learning_rate": 0.01, "loss.negatives": 16, "model.dim": 16}
QUICK |= {"augment.color_strength": 0.0, "eval.every_epochs": 0, "data.image_size": 16}


class Killed(Exception):
    pass


def train(name, workdir):
    """Runs the program as far as its first call of `train`, and makes that call smaller."""
    stopped = mock.patch.object(instdisc_jax, "train", side_effect=Killed)
    arguments = mock.patch.object(sys, "argv", [name, str(workdir)])
    with stopped as called, arguments, pytest.raises(Killed):
        runpy.run_path(str(ROOT / f"examples/{name}.py"), run_name="__main__")
    (config, _), parts = called.call_args
    data = {"data.fraction": 0.032} if name == NAMES[3] else {"data.source": "synthetic:32"}
    return instdisc_jax.train(updated(config, QUICK | data), workdir, **parts)


def state(workdir):
    return stored(workdir) | checkpoint.read(instdisc_jax.load(workdir).path, 4, ["average"])


@pytest.mark.parametrize("name", NAMES)
def test_it_is_short_and_imports_only_public_names(name):
    lines = (ROOT / f"examples/{name}.py").read_text().splitlines()
    imports = {x.split()[1] for x in lines if x.startswith(("import instdisc", "from instdisc"))}
    assert len(lines) <= 40 and imports <= {"instdisc_jax", "instdisc_jax.method"}


def test_each_resumes_exactly_agrees_with_one_device_and_is_evaluated(cli, monkeypatch):
    program = "from test_examples import *\nfor name in NAMES: train(name, f'one/{name}')"
    alone = spawn(program=f"import os; os.chdir({str(Path.cwd())!r})\n{program}", devices=1)
    for name in NAMES:
        train(name, name)
        with monkeypatch.context() as patch, pytest.raises(Killed):
            patch.setattr(Feed, "started", mock.Mock(side_effect=[None, None, None, Killed]))
            train(name, f"killed/{name}")
        assert instdisc_jax.load(f"killed/{name}").step == 2
        assert train(name, f"killed/{name}").step == 4
        assert_same(state(f"killed/{name}"), state(name))
    finish(alone)
    for name in NAMES:
        np.testing.assert_allclose(state(f"one/{name}")["bank"], state(name)["bank"], atol=1e-4)

    rows = cli("eval", *NAMES, "--json").json
    assert [row["count"] for row in rows] == [32, 32, 32, 500]
    assert [row["config"]["loss.margin"] for row in rows] == [None, 0.05, None, None]
    assert rows == instdisc_jax.compare(NAMES)
