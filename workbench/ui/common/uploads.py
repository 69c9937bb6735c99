"""Uploads, with the fields that say how to read them."""

from collections.abc import Iterator
from contextlib import contextmanager

import streamlit as st
from streamlit.runtime.uploaded_file_manager import UploadedFile

from workbench.api.prompts import PROMPT_FORMS, PromptFile, open_upload
from workbench.core.options import offering
from workbench.ui.common.text import plain

LABELS = {
    "field": "Column that holds the prompt",
    "encoding": "Encoding",
    "model": "Model",
    "gpu": "GPU that it ran on",
    "gpu_memory_gib": "GPU memory (GiB)",
    "variant": "Weights/cache dtypes",
}


@contextmanager
def fields_offered(*options: str) -> Iterator[None]:
    """An error inside the block suggests these fields, by their labels."""
    with offering({option: f"the field “{LABELS[option]}”" for option in options}):
        yield


def encoding_field(upload: UploadedFile) -> str | None:
    typed = st.text_input(
        LABELS["encoding"],
        placeholder="found from the file",
        help="Name one if the text looks garbled: cp949, cp1252, gbk, shift_jis, mac_roman …",
        key=f"encoding-{upload.file_id}",
    )
    return typed.strip() or None


def prompt_upload(label: str) -> tuple[str, PromptFile] | None:
    """The name and the prompts of an uploaded file. Notes on how it was read are shown."""
    # No suffix is refused, since the form is told from the content.
    upload = st.file_uploader(label, help=f"{PROMPT_FORMS}.")
    if upload is None:
        return None
    left, right = st.columns(2)
    field = left.text_input(
        LABELS["field"], placeholder="found by its name", key=f"field-{upload.file_id}"
    )
    with right:
        encoding = encoding_field(upload)
    with fields_offered("field", "encoding"):
        file = _opened(upload.getvalue(), upload.name, field.strip() or None, encoding)
    count = len(file.prompts)
    st.caption(plain(f"Read {count:,} prompt{'s' * (count > 1)}, as {file.form}."))
    for note in file.notes:
        st.warning(plain(note))
    return upload.name, file


@st.cache_data(max_entries=4, show_spinner="Reading the file")
def _opened(data: bytes, name: str, field: str | None, encoding: str | None) -> PromptFile:
    return open_upload(data, name, field, encoding)
