"""An answer is one document. It is rendered to the terminal, Markdown, HTML and the page."""
