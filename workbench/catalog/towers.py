"""Reads the vision and audio encoders of a multimodal config."""

from workbench.catalog.architecture import Tower
from workbench.catalog.fields import Fields
from workbench.core import notes
from workbench.core.notes import Note

# Qwen's processors take images of up to 16,384 tokens, and vLLM profiles with the largest.
_QWEN_IMAGE_TOKENS = 16384
_GATED = ("pixtral", "gemma4_vision", "qwen2_5_vl", "glm4v", "glm4v_moe")


def read_towers(outer: Fields, family: str, text_size: int) -> tuple[tuple[Tower, ...], list[Note]]:
    """The towers that the config describes, and a note for each one that it does not."""
    towers, unsized = [], []
    for kind, read in (("vision", _vision), ("audio", _audio)):
        config = outer.section(f"{kind}_config")
        layers = config.size(
            "depth",
            "num_hidden_layers",
            "vt_num_hidden_layers",
            "conf_num_hidden_layers",
            default=0,
        )
        if layers and config.get("embed_dim", "hidden_size", "vt_hidden_size"):
            towers.append(read(outer, config, layers, family, text_size))
        elif config.values or (kind == "vision" and outer.get("text_config")):
            unsized.append(
                notes.info(
                    "model_note.tower",
                    "The config does not give the size of the {kind} tower, so the weights leave "
                    "it out. Plan from the model's folder or Hugging Face id, or give the weights.",
                    kind=kind,
                )
            )
    return tuple(towers), unsized


def _vision(outer: Fields, config: Fields, layers: int, family: str, text_size: int) -> Tower:
    width = config.size("embed_dim", "vt_hidden_size", "hidden_size")
    merge = config.size("spatial_merge_size", "pooling_kernel_size", default=0)
    merge = merge or outer.size("spatial_merge_size", default=1) or 1
    patch = config.size("patch_size", default=14) or 14
    patches = (config.size("image_size", default=448) // patch) ** 2
    tokens = outer.size("mm_tokens_per_image", "vision_soft_tokens_per_image", default=0)
    per_token = max(merge**2, patches // tokens if tokens else 1)
    projector = (width + text_size) * text_size
    if tokens:  # Gemma pools the patches, and projects them with one matrix
        projector = width * text_size + 2 * width * config.size(
            "position_embedding_size", default=0
        )
    elif family.startswith("qwen"):
        mergers = 1 + len(config.items("deepstack_visual_indexes"))
        projector = mergers * width * merge**2 * (width * merge**2 + text_size)
        tokens = _QWEN_IMAGE_TOKENS
    return Tower(
        layers=layers,
        hidden_size=width,
        mlp_size=config.size("intermediate_size", "vt_intermediate_size", default=4 * width),
        gated_mlp=str(config.get("model_type") or family) in _GATED,
        projector_parameters=projector + 3 * patch**2 * width,
        largest_item_tokens=tokens or patches // per_token,
        patches_per_token=per_token,
    )


def _audio(outer: Fields, config: Fields, layers: int, family: str, text_size: int) -> Tower:
    width = config.size("hidden_size", "embed_dim")
    # Gemma's conformer has two MLPs of four widths a layer, and a convolution block of three.
    mlp_size = 19 * width // 2 if "gemma" in family else 4 * width
    return Tower(layers, width, mlp_size, projector_parameters=width * text_size)
