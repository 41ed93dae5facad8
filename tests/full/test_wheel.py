import shutil
import subprocess
import sys

from support import ROOT, finish, flags, spawn


def test_an_installed_wheel_trains_reports_and_runs_the_examples_outside_the_checkout(
    trained, tmp_path, monkeypatch
):
    unwanted = shutil.ignore_patterns(
        ".*", "build", "checkpoints", "*.egg-info", "tests", "cifar10"
    )
    source, site = shutil.copytree(ROOT, tmp_path / "source", ignore=unwanted), tmp_path / "site"
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", site]
    subprocess.run([*install, source], check=True)
    shutil.rmtree(source)

    def run(*arguments, **options):
        process = spawn(*arguments, devices=1, env={"PYTHONPATH": str(site)}, **options)
        return finish(process)[0].out

    monkeypatch.chdir(tmp_path)
    assert str(site) in run(program="import instdisc_jax; print(instdisc_jax)")
    options, command = flags({"train.epochs": 1, "data.fraction": 0.02}), site / "bin/instdisc"
    assert "raw pixels" in run("train", "demo", *options, script=command, fresh=True)
    assert "report.html" in run("report", shutil.copytree(trained, "run"), script=command)
    results = {"bank_only": "equal NumPy", "own_encoder": "same bank", "own_loss": "Margin 0.10"}
    results["shard_map_loop"] = "as pmap's did"
    for name, words in results.items():
        assert words in run(script=shutil.copy(ROOT / f"examples/{name}.py", tmp_path))
