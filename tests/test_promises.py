"""Released programs keep working, and released runs keep opening."""

import json
import runpy
import shutil
import sys
from pathlib import Path
from unittest import mock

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


@pytest.mark.parametrize(
    "name", ["format_1", "format_1_parametric", "format_2", "format_3", "format_4"]
)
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


@pytest.mark.parametrize("name", ["format_3", "format_4"])
def test_a_stored_gallery_is_searched_with_its_pictures_gone(tmp_path, monkeypatch, name):
    run = instdisc_jax.load(shutil.copytree(HERE / name / "run", tmp_path / "run"))
    split = run.store.open("synthetic:19").whole()
    fresh = run.embed([split.read(row) for row in range(len(split))], whole=True)
    monkeypatch.setattr(run.store, "_opener", mock.Mock(side_effect=instdisc_jax.InputError))
    assert run.gallery().away
    np.testing.assert_allclose(run.gallery().embeddings, fresh, atol=1e-5)
    assert run.gallery().search("test/3", k=1)[0]["id"] == "test/3"


def test_a_stored_classifier_and_inspector_decide_as_they_did(tmp_path):
    expected = np.load(HERE / "format_4/expected.npz")
    run = instdisc_jax.load(shutil.copytree(HERE / "format_4/run", tmp_path / "run"))
    classified, inspected = (x(expected["images"]) for x in (run.classifier(), run.inspector()))
    np.testing.assert_allclose(
        [x["confidence"] for x in classified], expected["confidence"], atol=1e-2
    )
    np.testing.assert_allclose(
        [x["score"] for x in inspected], expected["scores"], rtol=1e-2, atol=1e-2
    )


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
