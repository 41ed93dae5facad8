import os
import shutil
import subprocess
import sys

from support import ROOT, flags


def test_an_installed_wheel_trains_reports_and_runs_the_examples_outside_the_checkout(tmp_path):
    unwanted = shutil.ignore_patterns(
        ".*", "build", "checkpoints", "*.egg-info", "tests", "cifar10"
    )
    source, site = shutil.copytree(ROOT, tmp_path / "source", ignore=unwanted), tmp_path / "site"
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", site]
    subprocess.run([*install, source], check=True)
    shutil.rmtree(source)

    def run(*command):
        environment = os.environ | {"JAX_NUM_CPU_DEVICES": "1", "PYTHONPATH": str(site)}
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    assert str(site) in run(sys.executable, "-c", "import instdisc_jax; print(instdisc_jax)")
    options = flags({"train.epochs": 1, "data.fraction": 0.02})
    assert "raw pixels" in run(site / "bin/instdisc", "train", "demo", *options)
    assert "report.html" in run(site / "bin/instdisc", "report", "runs/demo-demo")
    results = {"bank_only": "equal NumPy", "own_encoder": "same bank", "own_loss": "Margin 0.10"}
    results["shard_map_loop"] = "as pmap's did"
    for name, words in results.items():
        assert words in run(sys.executable, shutil.copy(ROOT / f"examples/{name}.py", tmp_path))
