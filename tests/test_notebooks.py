import nbformat
import pytest
from nbclient import NotebookClient

from tests.support import ROOT
from workbench.api.queries import connect

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))


def test_notebooks_are_committed_without_outputs():
    cells = [cell for path in NOTEBOOKS for cell in nbformat.read(path, 4).cells]
    assert len(NOTEBOOKS) == 4
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)


@pytest.mark.slow
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_and_displays_richly_while_the_store_is_in_use(path, app_url, tmp_path):
    notebook = nbformat.read(path, 4)
    with connect():
        NotebookClient(notebook, timeout=600).execute(cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    shown = [output.data for output in outputs if output.output_type == "execute_result"]
    assert shown
    assert [data for data in shown if set(data) == {"text/plain"}] == []
    printed = "".join(output.get("text", "") for output in outputs)
    assert "Warning" not in printed
    assert ("%|" in printed) == ("comparing" in path.stem)
