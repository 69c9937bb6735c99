"""What a deployment file leaves open."""

from workbench.core.flags import option
from workbench.core.words import Sentence


def _unset(setting: str, variable: str) -> str:
    what = "The model" if setting == "model" else option(setting)
    return f"{what} comes from {variable}, whose value cannot be read from the file."


SENTENCES: dict[str, Sentence] = {
    "deployment_unset": _unset,
    "deployment_unread": lambda settings: (
        f"These settings were not read, as their effect is not known: {', '.join(settings)}."
    ),
}
