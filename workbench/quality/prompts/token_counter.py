"""Tokenizes prompts in a child process, so that transformers stays out of the app."""

import json
import subprocess
import sys

from workbench.core.errors import WorkbenchError
from workbench.core.prompt import Prompt

_TIMEOUT_S = 600


def tokenize(model: str, prompts: list[Prompt]) -> list[list[int]]:
    """With the model's own tokenizer and chat template, which are downloaded if need be."""
    request = json.dumps({"model": model, "prompts": [prompt.model_dump() for prompt in prompts]})
    command = [sys.executable, "-P", "-m", __name__]
    try:
        done = subprocess.run(
            command, input=request, capture_output=True, text=True, timeout=_TIMEOUT_S
        )
    except subprocess.TimeoutExpired:
        raise WorkbenchError(f"Tokenizing took more than {_TIMEOUT_S} s.") from None
    if done.returncode:
        raise WorkbenchError(done.stderr.strip().rpartition("\n")[2])
    return list(json.loads(done.stdout.rpartition("\n")[2]))


def _main() -> None:
    from workbench.engines import hub
    from workbench.quality.prompts.rendering import Renderer

    request = json.load(sys.stdin)
    try:
        tokenizer = hub.LocalTokenizer(request["model"], hub.fetch(request["model"], weights=False))
        renderer = Renderer(tokenizer, chat_template=True, thinking=None)
        json.dump([renderer.encode(Prompt(**each)) for each in request["prompts"]], sys.stdout)
    except WorkbenchError as problem:
        sys.exit(" ".join(str(problem).split()))


if __name__ == "__main__":
    _main()
