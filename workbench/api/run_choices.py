"""What a web form may offer for a launch, and what it may pass on."""

from workbench.catalog import catalogue_name, model_names
from workbench.core.flags import VllmFlags
from workbench.engines.spec import API_KEY_VARIABLE, DEFAULT_MODEL
from workbench.engines.vllm.arguments import ALLOWED, check_allowed, split_arguments
from workbench.quality.prompts.prompt_sets import PROMPT_SETS
from workbench.quality.spec import QualitySpec

__all__ = [
    "ALLOWED",
    "API_KEY_VARIABLE",
    "DEFAULT_MODEL",
    "PROMPT_SETS",
    "QualitySpec",
    "allowed_arguments",
    "catalogue_name",
    "model_names",
]


def allowed_arguments(text: str, flags: VllmFlags) -> list[str]:
    """A form's extra vLLM arguments as words. Raises InputError for any that is not allowed."""
    words = split_arguments(text)
    check_allowed(words, flags)
    return words
