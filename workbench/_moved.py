"""Keeps the released import paths of the types that the API takes and returns."""

import importlib
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

# From the released module to today's. An empty one only holds others.
MOVED = {
    "analysis": "",
    "analysis.margins": "quality.analysis.margins",
    "analysis.run_pairs": "decision.run_pairs",
    "errors": "core.errors",
    "flags": "core.flags",
    "planning": "",
    "planning.api_caching": "decision.api_caching",
    "planning.plan": "memory.plan",
    "planning.prefix": "decision.prefix",
    "planning.recommendation": "api.recommendation",
    "prompt": "core.prompt",
    "releases": "core.releases",
    "views.report": "views.decision.report",
    "views.token_view": "views.quality.token_view",
}


class _Finder(MetaPathFinder, Loader):
    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        package, _, name = fullname.partition(".")
        if package != __package__ or name not in MOVED:
            return None
        return ModuleSpec(fullname, self, is_package=not MOVED[name])

    def exec_module(self, module: ModuleType) -> None:
        if home := MOVED[module.__name__.partition(".")[2]]:
            sys.modules[module.__name__] = importlib.import_module(f"{__package__}.{home}")


def install() -> None:
    # First, so that a folder of stale bytecode from an earlier checkout cannot stand in.
    sys.meta_path.insert(0, _Finder())
    # A bare `import workbench` has always brought this one.
    importlib.import_module(f"{__package__}.errors")
