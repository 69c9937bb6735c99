"""What a deployment file leaves open."""

from workbench.core.flags import option
from workbench.views.sentences.words import Sentence


def _unset(setting: str, variable: str) -> str:
    what = "The model" if setting == "model" else option(setting)
    return f"{what} comes from {variable}, whose value cannot be read from the file."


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
    "deployment_unexpanded": (
        "The command includes {variables:and}, which the file gives no value. Any flags in it are "
        "left out."
    ),
    "deployment_replicas": (
        "The file runs {replicas} replicas. Memory and speed are predicted for one, so give one "
        "replica's share of a load. Sizing a fleet takes the whole load."
    ),
    "deployment_gpus": (
        "The file reserves {reserved:count GPU} for each replica, and vLLM's flags use {used}."
    ),
}
