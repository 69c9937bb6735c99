"""Writes data/backends/RELEASE.jsonl from each named vLLM release's own code.

    eval "$(.ci/vllm-envs)"
    python scripts/backend_table.py 0.36.0

Only the Python files of a release's wheel are used, in front of the official test environment,
which supplies torch and FlashInfer.

So every release meets those, and not the ones that it pins. A stand-in takes the card's place: it
needs no GPU, and under a minute. The answers come from the model's config hook, the selector, and
each backend's class and constructor.
"""

import argparse
import os
import subprocess
import tempfile
import zipfile
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parent
TABLE = SCRIPTS.parent / "data" / "backends"


def unpack(python, release, folder):
    download = ["download", "--quiet", "--no-deps", "--no-cache-dir", "--only-binary", ":all:"]
    subprocess.run([python, "-m", "pip", *download, "-d", folder, f"vllm=={release}"], check=True)
    [wheel] = folder.glob("*.whl")
    with zipfile.ZipFile(wheel) as files:
        wanted = (name for name in files.namelist() if name.endswith((".py", "/METADATA")))
        files.extractall(folder, wanted)
    wheel.unlink()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("releases", nargs="+", help="each with its patch number, such as 0.36.0")
    releases = parser.parse_args().releases
    if not (python := os.environ.get("KV_TEST_VLLM_OFFICIAL")):
        parser.error('KV_TEST_VLLM_OFFICIAL is not set. Run: eval "$(.ci/vllm-envs)"')
    if odd := [release for release in releases if release.count(".") != 2]:
        parser.error(f"{odd[0]} needs three numbers, as in 0.36.0.")
    for release in releases:
        with tempfile.TemporaryDirectory() as folder:
            unpack(python, release, Path(folder))
            asking = [python, SCRIPTS / "ask_release.py", TABLE / f"{release}.jsonl"]
            subprocess.run(asking, env=os.environ | {"PYTHONPATH": folder}, check=True)
        print(f"Wrote {release}.jsonl", flush=True)


if __name__ == "__main__":
    main()
