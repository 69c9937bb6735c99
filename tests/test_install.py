"""The product as users install it: in a clean environment, away from the checkout."""

import json
import shutil
import subprocess

import pytest
from playwright.sync_api import expect

from tests.support import ROOT, SMALL_MODEL, running_app, settle, skip_outside_ci

pytestmark = pytest.mark.slow


def call(*words, cwd):
    return subprocess.run(words, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_starts_the_app_and_runs_an_experiment(source, tmp_path, page):
    if not shutil.which("uv"):
        skip_outside_ci("uv is not on PATH")
    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        call("uv", "build", "--quiet", "--wheel", "--out-dir", tmp_path, cwd=ROOT)
        (requirement,) = tmp_path.glob("*.whl")
    call("uv", "venv", "--quiet", "--no-project", "env", cwd=tmp_path)
    call("uv", "pip", "install", "--quiet", "--python", "env", requirement, cwd=tmp_path)
    program = tmp_path / "env" / "bin" / "kv-workbench"

    options = ["--engine=torch", "--max-tokens=4", "--text=Installed and running", "--json"]
    answer = json.loads(call(program, "run", SMALL_MODEL, *options, cwd=tmp_path))
    assert answer["variants"][1]["mean_kl"] > 0
    with running_app([program, "app", "--port"], cwd=tmp_path) as url:
        page.goto(f"{url}/compare")
        expect(page.locator(".kv-prompt")).to_have_text("Installed and running", timeout=60_000)
        page.goto(f"{url}/memory")
        settle(page)
        expect(page.locator(".js-plotly-plot").first).to_be_visible(timeout=60_000)
    shutil.rmtree(tmp_path / "env")
