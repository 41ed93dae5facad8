"""The loader and the feed must keep an accelerator busy, in bounded memory."""

import os
import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest
from support import wait_until

import instdisc_jax
from instdisc_jax.data import loading, workers
from instdisc_jax.data.feed import Feed
from instdisc_jax.data.split import Numbered, Split


@pytest.mark.parametrize("busy", [True, False])
def test_a_late_batch_does_not_wait_for_the_devices_and_only_idle_time_counts(busy):
    asked = threading.Event()

    def late():
        asked.wait()
        yield "batch"

    def is_ready():
        asked.set()
        return not busy

    with Feed(late()) as feed:
        feed.started(SimpleNamespace(is_ready=is_ready, block_until_ready=pytest.fail))
        assert feed.next() == "batch"
    assert (feed.idle_seconds == 0) == busy


@pytest.mark.parametrize(
    ("given", "cores", "images", "shared", "expected"),
    [
        ((0, None), 8, 10**6, 2**40, (8, 0)),
        ((0, None), 64, 10**6, 2**40, (64, 8)),
        ((0, None), 240, 10**6, 2**40, (96, 12)),  # Four devices.
        ((0, None), 64, 1000, 2**40, (64, 0)),
        ((0, None), 64, 10**6, 2**26, (64, 0)),
        ((200, None), 16, 10**6, 2**40, (200, 2)),
        ((0, 0), 64, 10**6, 2**40, (64, 0)),
        ((2, 3), 64, 10, 2**40, (3, 3)),
    ],
)
def test_workers_follow_the_machine(
    accelerator, monkeypatch, given, cores, images, shared, expected
):
    monkeypatch.setattr(workers, "cores", lambda: cores)
    monkeypatch.setattr(workers.shutil, "disk_usage", lambda _: SimpleNamespace(free=shared))
    assert workers.Workers(*given).sized(images) == expected


def test_what_is_loaded_ahead_stays_within_the_bound_whatever_the_batch(monkeypatch):
    monkeypatch.setattr(workers, "BUFFER_BYTES", 100 * 192)
    rows, lock = [], threading.Lock()

    def read(row):
        with lock:
            rows.append(row)
        return np.full((8, 8, 3), row % 251, np.uint8)

    split, using = Split(Numbered("", 10**5), read), workers.Workers(8)
    batches = loading.each(split, range(10**5), (999, 8, 8, 3), using, lambda x: x.pixels())
    np.testing.assert_array_equal(next(batches).pixels[:, 0, 0, 0], np.arange(999) % 251)
    wait_until(lambda: len(rows) > 999)
    time.sleep(0.3)  # For it to go past the bound, if it would.
    assert len(rows) <= 999 + 100
    batches.close()


@pytest.mark.slow
def test_embedding_uses_processes_that_do_not_run_the_script_again(pictures, trained, tmp_path):
    (tmp_path / "unguarded.py").write_text(
        f"""
import os, sys, numpy, instdisc_jax
print("started", flush=True)
run = instdisc_jax.load({str(trained)!r})
run.settings = run.settings.replace({{"data.processes": 2}})
numpy.save("out.npy", run.embed(sys.argv[1:]))
print(os.times().children_user > 0.2)
"""
    )
    files = sorted((pictures / "val").rglob("*.png"))
    command = [sys.executable, "unguarded.py", *files]
    out = subprocess.check_output(command, cwd=tmp_path, env=os.environ, text=True)
    assert out.split() == ["started", "True"]
    assert (np.load(tmp_path / "out.npy") == instdisc_jax.load(trained).embed(files)).all()
