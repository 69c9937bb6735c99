"""The few changes that every page makes to Streamlit's own look."""

import streamlit as st

# Narrower margins, so that a page's answer and its chart both fit on a laptop's screen.
_MARGINS = '[data-testid="stMainBlockContainer"] { padding: 4.2rem 2.5rem 4rem; }'
# Variants differ at their ends, which a tag of one line would cut off.
_WHOLE_TAGS = """
[data-testid="stMultiSelectTagsContainer"] [data-tag] { height: auto; max-width: 100%; }
[data-testid="stMultiSelectTagsContainer"] [data-tag] > [title] {
  max-width: none; white-space: normal; overflow-wrap: anywhere;
}"""
_SCRIPTS_TAKE_NO_ROOM = ".stElementContainer:has(.kv-script) { display: none; }"


def apply_style() -> None:
    st.html(f"<style>{_MARGINS}{_WHOLE_TAGS}{_SCRIPTS_TAKE_NO_ROOM}</style>")


def tighten() -> None:
    """Less room between the page's rows, so that more of them fit on a laptop's first screen."""
    rows = '[data-testid="stMainBlockContainer"] > [data-testid="stVerticalBlock"]'
    st.html(f"<style>{rows} {{ gap: 0.4rem; }}</style>")


def reveal(key: str, occasion: str) -> None:
    """Scroll the container with this key into the window, once for each occasion.

    It holds still while the user types. Neither argument may be a user's text.
    """
    st.html(
        f"""<span class="kv-script"></span><script>
        if (document.kvOccasion !== "{occasion}") {{
          document.kvOccasion = "{occasion}";
          setTimeout(() => {{
            const target = document.querySelector(".st-key-{key}");
            if (!target || document.activeElement.matches("input, textarea")) return;
            target.style.scrollMargin = "5rem 0 8rem";
            target.scrollIntoView({{ block: "nearest" }});
          }}, 300);
        }}</script>""",
        unsafe_allow_javascript=True,
    )
