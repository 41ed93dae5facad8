"""The example notebook, in a real kernel."""

import nbclient
import nbformat
from support import ROOT, SEARCH_PATH


def test_it_shows_progress_a_curve_neighbours_and_an_accuracy(tmp_path, monkeypatch):
    folder = tmp_path / "work"
    folder.mkdir()
    changes = {"JAX_NUM_CPU_DEVICES": "1", "TMPDIR": tmp_path, "IPYTHONDIR": tmp_path / "ipython"}
    for name, value in (SEARCH_PATH | changes).items():
        monkeypatch.setenv(name, str(value))
    notebook = nbformat.read(ROOT / "examples/notebook.ipynb", as_version=4)
    nbclient.execute(notebook, cwd=folder, startup_timeout=600)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    text = "".join(output.get("text", "") for output in outputs)
    assert "step 60/60" in text and "loss " in text
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 2
    assert float(outputs[-1].text.partition("%")[0]) > 90
    assert not list(folder.iterdir())
