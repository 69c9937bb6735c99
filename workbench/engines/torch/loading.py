"""A model's weights, from its folder to the device. Only the text side goes there."""

import re
from pathlib import Path
from typing import Any

import torch
from transformers import GenerationConfig

from workbench.core.errors import InputError
from workbench.engines.hub import load_errors
from workbench.engines.torch.checkpoint import layer_path, read_fp8
from workbench.engines.torch.fp8_weights import Fp8Weight
from workbench.engines.torch.support import Blueprint


def load(
    blueprint: Blueprint, folder: Path, dtype: torch.dtype, device: torch.device
) -> tuple[Any, dict[str, Fp8Weight] | None]:
    """The model, and an FP8 checkpoint's weights, for which it has only stand-ins."""
    options = {"dtype": dtype, "attn_implementation": "eager", "output_loading_info": True}
    stored = None
    with load_errors(blueprint.name):
        if blueprint.fp8 is None:
            model, report = blueprint.auto_class.from_pretrained(
                folder,
                config=blueprint.config,
                use_safetensors=True,
                trust_remote_code=blueprint.remote_code,
                **options,
            )
        else:
            state, stored = read_fp8(
                blueprint.name, folder, blueprint.fp8, blueprint.layer_count, dtype
            )
            model, report = blueprint.model_class.from_pretrained(
                None, config=blueprint.model_config, state_dict=state, **options
            )
            if (folder / "generation_config.json").is_file():
                model.generation_config = GenerationConfig.from_pretrained(folder)
            stored = {path: weight.to(device) for path, weight in stored.items()}
    if missing := sorted(report["missing_keys"]):
        # transformers would fill them at random.
        raise InputError(f"{blueprint.name} lacks {len(missing)} weights, such as {missing[0]}.")
    # Stand-ins stay behind, to be replaced. One module holds all of a layer's experts.
    replaced = {re.sub(r"(?<=experts)\.\d+\..*", "", path) for path in stored or ()}
    model.get_output_embeddings().to(device)
    for path, module in model.get_decoder().named_modules():
        for name, parameter in module.named_parameters(recurse=False):
            if name == "bias" or layer_path(path) not in replaced:
                parameter.data = parameter.data.to(device)
    return model, stored
