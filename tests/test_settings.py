"""Settings that cannot be meant or cannot fit are refused before anything is written."""

import json
import shutil
import sys
import types
from pathlib import Path

import jax
import psutil
import pytest
from support import flags


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("loss.negatives", 10**9, "GiB on each device"),
        ("model.dim", 10**6, "GiB on each device"),
        ("train.batch_size", 10**6, "GiB on each device"),
        ("train.epochs", 10**12, "at most 110376"),
        ("data.workers", 10**9, "from 0 to 4096"),
        ("optim.milestones", (120, 160), "(0.6,0.8) for those epochs of 200"),
        ("optim.milestones", (-0.5, 0.8), "shares of the run"),
        ("optim.milestones", (0.8, 0.6), "rising order"),
        ("data.fraction", 1e-9, "such as 0.1 for a tenth"),
        ("data.cache_dir", "gs://bucket/cache", "a folder on each host"),
    ],
)
def test_the_key_is_named_with_what_was_meant(cli, monkeypatch, key, value, words):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: types.SimpleNamespace(total=2**35))
    changes = {"train.epochs": 200, key: value}
    message = cli("synthetic:155648", *flags(changes), status=2).err
    assert f"{key}={value}" in message and words in message and not list(Path().iterdir())


def test_an_accelerator_is_asked_for_its_memory(cli, accelerator, monkeypatch):
    device = types.SimpleNamespace(memory_stats=lambda: {"bytes_limit": 2**34})
    monkeypatch.setattr(jax, "local_devices", lambda: [device])
    assert "which has 16.0" in cli("demo", "--config.model.dim=10000000", status=2).err


def test_a_run_begun_with_milestones_in_epochs_still_opens_and_resumes(cli, pictures, trained):
    path = Path(shutil.copytree(trained, "run"), "run.json")
    content = json.loads(path.read_text())
    content["config"]["optim"]["milestones"] = [120, 160]
    path.write_text(json.dumps(content))
    assert cli("eval", "run", "--json").json["step"] == 20
    cli(pictures, "--workdir=run", *flags({"optim.milestones": (120, 160)}))


@pytest.mark.parametrize(
    "line", ["return 1 / 0", "raise SystemExit(0)", "import absent", "return ("]
)
def test_a_config_file_that_fails_is_named_with_its_line(cli, line):
    Path("mine.py").write_text(f"def get_config():\n    {line}\n")
    assert "mine.py, line 2," in cli("--config=mine.py", status=2).err


@pytest.mark.parametrize("workdir", ["gs:/bucket/run", "s3://bucket/run", "gs://"])
def test_an_address_that_is_no_bucket_never_becomes_a_folder(cli, workdir):
    assert "gs://BUCKET/PATH" in cli("demo", f"--workdir={workdir}", status=2).err
    assert not list(Path().iterdir())


def test_a_bucket_without_the_extra_says_what_to_install(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "gcsfs", None)
    assert ".[gcs]" in cli("eval", "gs://bucket/run", status=2).err
