"""What a deployment file leaves open."""

from workbench.core.flags import option
from workbench.views.sentences.words import Sentence


def _unset(setting: str, variable: str) -> str:
    what = "The model" if setting == "model" else option(setting)
    return f"{what} comes from {variable}, which the file gives no value."


SENTENCES: dict[str, Sentence] = {
    "deployment_unset": _unset,
    "deployment_gpus_change": (
        "This takes {after:count GPU} in place of {before}. Change the GPUs that are reserved for "
        "the server too, which this diff leaves as they are."
    ),
    "deployment_release_unknown": "The image {image} does not say which vLLM release it holds.",
    "deployment_release_newest": "The image {image} is taken as the newest release, {release}.",
    "deployment_unread": lambda settings: (
        f"These settings were not read, as their effect is not known: {', '.join(settings)}."
    ),
    "deployment_gpus": (
        "The file reserves {reserved:count GPU} for each replica, and vLLM's flags use {used}."
    ),
}
