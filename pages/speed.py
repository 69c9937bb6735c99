"""Where FP8 starts to be faster: predicted, measured and published."""

from workbench.ui.common import addresses, choices
from workbench.ui.common.text import errors_shown
from workbench.ui.speed import inputs
from workbench.ui.speed import results as speed_results
from workbench.ui.speed import sections as speed_sections

PREDICTED = {
    "Context": speed_sections.show_context,
    "Concurrency": speed_sections.show_concurrency,
    "Conversations": speed_sections.show_conversations,
    "Bandwidth": speed_sections.show_bandwidth,
}
RECORDED = {
    "Measurements": speed_results.show_measurements,
    "Published": speed_results.show_published,
}

with errors_shown():
    addresses.speed()
    speed_results.follow_link()
    view = choices.tabs("View", "speed_view", [*PREDICTED, *RECORDED])
    if view in RECORDED:
        RECORDED[view]()
    elif server := inputs.pick_server():
        PREDICTED[view](server)
