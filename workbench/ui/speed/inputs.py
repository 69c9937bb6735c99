"""The Speed page's sidebar, and the one server that it is about."""

import streamlit as st

from workbench.api.answer import DecidedServer, one_server, replica
from workbench.core.words import cards, in_words, per_second
from workbench.ui.common import asked, flags_in_force, load_fields, pickers, state
from workbench.ui.common.fields import field, number
from workbench.ui.common.text import plain

_MTP = '{{"method": "mtp", "num_speculative_tokens": {}}}'


def pick_server() -> DecidedServer | None:
    """None after a message has said what is missing."""
    of_fleet = asked.is_fleet() and not state.get("server_rate")
    load, drafts = asked.load(of_fleet), 0
    with st.sidebar:
        setup = pickers.pick_setup()
        # Each variant sets its own cache, so the one chosen on Memory is not in force here.
        flags_in_force.show(without=["kv_cache_dtype"])
        load_fields.lengths_and_pace(load, of_fleet)
        if not load.recorded:
            load_fields.server_rate()
        if setup is None:
            return None
        with st.expander("Lengths and traffic"):
            load_fields.trace_file(load, setup.model.name)
            load_fields.details(load)
            load_fields.prompt_file(load, setup.model.name)
        with st.expander("More", expanded=setup.gpu.bandwidth_gb_s is None):
            if not of_fleet:
                number("GPUs (tensor parallel)", "tensor_parallel_size", 1, 1, 1024)
            st.checkbox(
                "Eager mode",
                help="`--enforce-eager`: no compilation and no CUDA graphs.",
                **state.bound(
                    "enforce_eager", bool(setup.flags.enforce_eager), lambda on: on or None
                ),
            )
            if not (setup.flags.speculation or of_fleet):
                # It has a key of its own, since other pages take `speculative_config` as real.
                why = "A what-if: draft tokens that each step checks."
                drafts = number("Speculative tokens", "what_if_draft_tokens", 0, 0, 16, why)
            if drafts or setup.flags.speculation:
                field(asked.LOAD["acceptance_rate"])
            setup = pickers.with_rates(setup)
    if drafts:
        setup = setup.with_flags(speculative_config=_MTP.format(drafts))
    if not of_fleet:
        return one_server(asked.question(setup, one_server=True), asked.evidence())
    found = asked.answer(asked.question(setup))
    if not (option := asked.in_view(found)):
        st.info(plain(f"{found.sentence} To see one server, give it a rate in the sidebar."))
        return None
    fleet, gpus = option.served, cards(option.setup.flags.gpu_count, option.gpu)
    said = (
        f"This is one server of the fleet on Overview, which has {fleet.replicas:,} with "
        f"{in_words(option.variant)}, on {gpus} each. It gets "
        f"{per_second(fleet.share.request_rate or 0)}, of {fleet.load.request_rate:,g} in all."
    )
    st.caption(plain(said))
    return replica(option)
