"""`import workbench` is typed and documented, and pages reach the logic only through it."""

import ast
import inspect
import subprocess
import sys
import typing

import pytest

import workbench
from tests.support import ROOT

FUNCTIONS = [name for name in workbench.__all__ if inspect.isfunction(getattr(workbench, name))]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_has_a_docstring_and_no_untyped_options(name):
    function = getattr(workbench, name)
    assert inspect.getdoc(function)
    signature = inspect.signature(function)
    for hint in [
        signature.return_annotation,
        *(p.annotation for p in signature.parameters.values()),
    ]:
        assert hint not in (signature.empty, typing.Any, "Any")


@pytest.mark.slow
def test_a_type_checker_sees_the_api(tmp_path):
    lines = [
        "import workbench",
        'size_gib: float = workbench.plan("m", "g", max_model_len=1).weights_gib',
        'workbench.plan("m", "g", max_model_length=1)',
        'count: int = workbench.recommend("m", input_len=1, output_len=1).sentence',
        "workbench.plans",
    ]
    (tmp_path / "mine.py").write_text("\n".join(lines))
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "mine.py"]
    said = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    assert [line.split(":")[1] for line in said.splitlines() if ": error:" in line] == list("345")


def test_page_scripts_import_only_the_api_and_its_views():
    """import-linter holds `ui` and `cli` to this, but cannot see scripts outside the package."""
    for path in [ROOT / "app.py", *(ROOT / "pages").glob("*.py")]:
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("workbench"):
                package = [*node.module.split("."), node.names[0].name][1]
                assert package in ("api", "core", "ui", "views"), f"{path.name}: {node.module}"
