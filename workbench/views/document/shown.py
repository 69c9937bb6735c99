"""A result that shows its document in a terminal and in a notebook."""

from abc import ABC, abstractmethod

from workbench.views.document.blocks import Document
from workbench.views.document.html import to_html
from workbench.views.document.terminal import to_text


class Shown(ABC):
    @abstractmethod
    def document(self) -> Document: ...

    def __repr__(self) -> str:
        return to_text(self.document())

    def _repr_html_(self) -> str:
        return to_html(self.document())
