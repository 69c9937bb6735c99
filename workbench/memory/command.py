"""The `vllm serve` command for a setup."""

import shlex

from workbench.memory.setup import Setup


def serve_command(setup: Setup) -> str:
    """One line for a POSIX shell, with every word quoted."""
    target = setup.model.hf_id or setup.model.name
    if target.endswith(".json"):
        # vLLM needs weights, and a lone config does not say where they are.
        target = "MODEL"
    elif target.startswith("-"):
        target = f"./{target}"
    variables = setup.flags.to_environment(setup.version)
    words = [f"{name}={value}" for name, value in variables.items()]
    arguments = [*setup.flags.to_args(setup.version), *setup.other_arguments]
    return shlex.join([*words, "vllm", "serve", target, *arguments])
