"""Navigation only. Start with `streamlit run app.py`."""

import streamlit as st

from workbench.ui.common import addresses, state
from workbench.ui.common.downloads import hide_raw_csv
from workbench.ui.common.history import ONE_ENTRY_AN_ACTION
from workbench.ui.common.style import apply_style

PAGES = {
    "overview": ":material/home:",
    "live": ":material/forum:",
    "memory": ":material/memory:",
    "inspect_server": ":material/monitor_heart:",
    "speed": ":material/speed:",
    "run": ":material/play_arrow:",
    "compare": ":material/compare:",
    "results": ":material/database:",
    "learn": ":material/school:",
}


def main() -> None:
    # Without an icon of our own, the browser would fetch each page's from Google Fonts.
    st.set_page_config(page_title="KV Workbench", page_icon="🧮", layout="wide")
    apply_style()
    hide_raw_csv()
    pages = []
    for name, icon in PAGES.items():
        # A script named inspect.py could hide Python's own module.
        route = name.partition("_")[0]
        pages.append(st.Page(f"pages/{name}.py", title=route.title(), icon=icon, url_path=route))
    pages += [st.Page(each, visibility="hidden") for each in (addresses.size, addresses.cost)]
    state.hold_question()
    st.navigation(pages, position="top").run()


# As a plain script beside a pages folder, a link straight to a page would skip this file.
app = st.App(main, middleware=[ONE_ENTRY_AN_ACTION])
