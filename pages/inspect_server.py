"""Does the KV cache limit a server that is already running?"""

import streamlit as st

from workbench.ui import inspect

st.title("Is the cache your server's bottleneck?", anchor=False)
inspect.sources()
inspect.result()
