"""The three questions, what this machine can do, and recent experiments."""

import streamlit as st

QUESTIONS = [
    ("Does it fit?", "memory", "Where the memory goes, and what the cache holds."),
    ("Is it faster?", "speed", "Latency, throughput, and where FP8 starts to pay."),
    ("Is the output still good?", "run", "BF16 against FP8 on your prompts, token by token."),
]

st.title("KV Workbench", anchor=False)
st.markdown("**Should this model, on this GPU, for your prompts, move to FP8?**")
for column, (question, page, answer) in zip(st.columns(3, border=True), QUESTIONS, strict=True):
    column.subheader(question, anchor=False)
    column.markdown(answer)
    column.page_link(
        f"pages/{page}.py", label=f"Open {page.title()}", icon=":material/arrow_forward:"
    )

# Imported last, so that the questions are on screen while the store's libraries load.
from workbench.ui.overview import show_overview  # noqa: E402

show_overview()
