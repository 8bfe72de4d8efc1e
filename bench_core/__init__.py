"""What a notebook needs. Names load on first use, so that the command and the worker start quickly."""

from importlib import import_module
from typing import Any

_HOMES = {
    "plan": "runner.notebook_api",
    "measure": "runner.notebook_api",
    "load_runs": "analysis.runs",
    "Page": "report.page",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"bench_core has no {name!r}; it offers {', '.join(__all__)}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
