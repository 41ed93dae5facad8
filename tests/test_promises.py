"""Released programs keep working, and released runs keep opening."""

import json
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import instdisc_jax

HERE = Path(__file__).parent


@pytest.mark.slow
def test_a_program_for_the_first_release_runs(pictures, tmp_path, monkeypatch, capsys):
    """The changelog has one upgrade step for it."""
    program = (HERE / "released.py").read_text().replace(" loss.relatives=1", "")
    (tmp_path / "released.py").write_text(program)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["released.py", str(pictures)])
    runpy.run_path("released.py")
    assert capsys.readouterr().out.endswith('["classes", "embeddings", "ids", "labels"]\n')


@pytest.mark.parametrize("name", ["format_1", "format_1_parametric", "format_2", "format_3"])
def test_a_stored_run_opens_and_resumes(tmp_path, name):
    """These runs must never be made again: they stand for those that users have."""
    expected, workdir = np.load(HERE / name / "expected.npz"), tmp_path / "run"
    run = instdisc_jax.load(shutil.copytree(HERE / name / "run", workdir))
    assert (run.step, run.ids) == (3, [f"train/{n}" for n in range(19)])
    np.testing.assert_array_equal(run.bank, expected["bank"])
    np.testing.assert_allclose(run.embed(expected["images"]), expected["embeddings"], atol=1e-5)
    run.config.train.stop_after_steps = 0
    instdisc_jax.train(run.config, workdir)
    np.testing.assert_allclose(instdisc_jax.load(workdir).bank, expected["final_bank"], atol=1e-2)
    np.testing.assert_array_equal(instdisc_jax.load(workdir, 3).bank, expected["bank"])


def test_a_run_that_dropped_relatives_opens_and_goes_on_without(tmp_path):
    expected, workdir = np.load(HERE / "format_2/expected.npz"), tmp_path / "run"
    path = shutil.copytree(HERE / "format_2/run", workdir) / "run.json"
    content = json.loads(path.read_text())
    content["config"]["loss"]["relatives"] = 2
    path.write_text(json.dumps(content))
    run = instdisc_jax.load(workdir)
    np.testing.assert_allclose(run.embed(expected["images"]), expected["embeddings"], atol=1e-5)
    run.config.train.stop_after_steps = 4
    instdisc_jax.train(run.config, workdir)
    assert instdisc_jax.load(workdir).step == 4


def test_a_stored_readout_embeds_as_it_did():
    """Its matrix fits only the layer `inner` as that was defined."""
    expected = np.load(HERE / "format_3_readout/expected.npz")
    run = instdisc_jax.load(HERE / "format_3_readout/run")
    np.testing.assert_allclose(run.embed(expected["images"]), expected["embeddings"], atol=1e-4)
