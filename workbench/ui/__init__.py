"""Streamlit widgets and page sections."""
