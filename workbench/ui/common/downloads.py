"""Download buttons. A file is made only when its button is pressed."""

from typing import TYPE_CHECKING

import streamlit as st

if TYPE_CHECKING:
    from workbench.api.experiment import Margins

_ICON = ":material/download:"


def hide_raw_csv() -> None:
    """Streamlit's own CSV button would pass users' text to a spreadsheet as formulas."""
    button = '[data-testid="stElementToolbarButton"]:has([aria-label="Download as CSV"])'
    st.html(f"<style>{button} {{ display: none; }}</style>")


def report_buttons(experiment_id: str, margins: "Margins | None" = None) -> None:
    # Imported here, since every page's start would otherwise wait for the catalogue.
    from workbench.ui.common.report_form import report_form

    load = report_form()

    def made(form: str) -> bytes:
        from workbench.api.reports import report

        found = report(experiment_id, margins=margins, **load)
        return (found.html() if form == "html" else found.markdown()).encode()

    offers = [
        ("Report", lambda: made("html"), "html", "One HTML file, which opens offline."),
        ("Markdown", lambda: made("md"), "md", "The verdicts and settings, for a pull request."),
    ]
    for label, make, suffix, purpose in offers:
        name = f"{experiment_id}.{suffix}"
        st.download_button(label, make, name, help=purpose, icon=_ICON, on_click="ignore")
    export_button(experiment_id, "experiment")


def export_button(owner_id: str, kind: str) -> None:
    def exported() -> bytes:
        from workbench.api.files import export_bytes

        return export_bytes(owner_id)

    purpose = f"The whole {kind}, to import on another machine."
    name = f"{owner_id}.kvwb"
    st.download_button("Export", exported, name, help=purpose, icon=_ICON, on_click="ignore")
