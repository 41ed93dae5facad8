"""One browser, and the pages that its tests share."""

from unittest import mock

import planted
import pytest
from browsing import User, start_browser

from instdisc_jax.cli import main
from instdisc_jax.convert import importing
from instdisc_jax.runs.snapshot import Pretrained, Snapshot


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return planted.write_planted(tmp_path_factory.mktemp("report") / "planted")


@pytest.fixture(scope="session")
def page(folder, trained):
    assert main(["eval", str(trained)]) == 0
    return planted.report(trained, folder)


@pytest.fixture(scope="session")
def imported(tmp_path_factory, trained):
    """An imported model. Its reports are quick, since they need no untrained one to compare."""
    run, path = Snapshot.load(trained), tmp_path_factory.mktemp("imported") / "model"
    settings = run.settings.replace({"data.source": ""})
    with mock.patch.object(importing, "read") as read:  # A real model takes long to compile.
        read.return_value = Pretrained(settings, run.params, run.stats, run.bank[:0])
        assert main(["import", "model.pt", f"--workdir={path}"]) == 0
    return path


@pytest.fixture(scope="session")
def album(tmp_path_factory, imported):
    return planted.report(imported, planted.write_album(tmp_path_factory.mktemp("album")))


@pytest.fixture(scope="session")
def against(tmp_path_factory, imported):
    ours, theirs = planted.write_two_sets(tmp_path_factory.mktemp("against"))
    return planted.report(imported, ours, f"--against={theirs}")


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    downloads = tmp_path_factory.mktemp("downloads")
    with start_browser(downloads) as started:
        yield started, downloads


@pytest.fixture
def user(request, browser, cli):
    """Someone on a desktop with a mouse, unless the test says otherwise."""
    kind = getattr(request, "param", "")
    someone = User(*browser, phone="phone" in kind, keyboard="keyboard" in kind)
    yield someone
    someone.script("try { localStorage.clear() } catch {}")
    someone.assert_quiet()
