"""The sentences about what a model's config or a card cannot do."""

from workbench.views.sentences.words import Sentence

SENTENCES: dict[str, Sentence] = {
    "named_format.plain": (
        "The name says {named}, but the config describes 16-bit weights, so the plan may count "
        "far too much for them. NVIDIA keeps the format in hf_quant_config.json, beside the "
        "config. Plan from the model's folder or Hugging Face id, or give the weights."
    ),
    "named_format.other": (
        "The name says {named}, but the config describes {stored} weights, and the plan follows "
        "the config. Check that it is this model's, or give the weights."
    ),
    "unsupported.card": (
        "vLLM {version} does not run on the {gpu}. Its builds since {since} use CUDA 13, which "
        "has no kernels for cards older than the T4. Use a newer card, or try an earlier release."
    ),
    "unsupported.card_unchecked": (
        "Few of vLLM's kernels run on the {gpu}, and the planner has not checked that {version} "
        "starts on it."
    ),
    "unsupported.family": "vLLM {version} does not know this model. Use {first} or later.",
    "unsupported.compressed_card": (
        "DeepSeek-V4's attention needs a Hopper or Blackwell card, and the {gpu} is older."
    ),
    "unsupported.compressed_dtype": (
        "DeepSeek-V4's default backend keeps only an FP8 cache, and refuses {kv_dtype}. Leave "
        "--kv-cache-dtype out."
    ),
    "compressed_cache": (
        "DeepSeek-V4's cache is FP8 already. It is planned as vLLM {checked} lays it out with its "
        "default backend, whichever release or backend you name. Its overhead and speed have not "
        "been compared with a real server."
    ),
}
