import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
def test_the_example_notebook_runs_to_a_served_answer(tmp_path):
    import nbformat
    from nbclient import NotebookClient

    shutil.copytree(ROOT / "recipes", tmp_path / "recipes")
    (folder := tmp_path / "docs" / "examples").mkdir(parents=True)
    notebook = nbformat.read(ROOT / "docs" / "examples" / "tickets.ipynb", as_version=4)
    NotebookClient(notebook, timeout=900, resources={"metadata": {"path": folder}}).execute()

    _, baselines, _, predictions, slices, _, served = (cell.outputs for cell in notebook.cells if "outputs" in cell)
    assert len(baselines) == 1  # no progress
    for [*_, shown], word in ((baselines, "logistic"), (predictions, "label"), (slices, "short")):
        assert "<table" in shown.data["text/html"] and word in shown.data["text/html"]
    assert served[-1].text == "refund\n"
