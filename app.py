"""Navigation only. Start with `streamlit run app.py`."""

from pathlib import Path

import streamlit as st

PAGES = {
    "overview": ":material/home:",
    "memory": ":material/memory:",
    "speed": ":material/speed:",
    "cost": ":material/payments:",
    "run": ":material/play_arrow:",
    "compare": ":material/compare:",
    "results": ":material/database:",
}


def main() -> None:
    st.set_page_config(page_title="KV Workbench", layout="wide")
    pages = [
        st.Page(f"pages/{name}.py", title=name.title(), icon=icon)
        for name, icon in PAGES.items()
        if (Path(__file__).parent / f"pages/{name}.py").exists()
    ]
    st.navigation(pages, position="top").run()


# As a plain script beside a pages folder, a link straight to a page would skip this file.
app = st.App(main)
