"""What a notebook declares, read without running it."""

import ast
import json
import re
from pathlib import Path

from bench_core.errors import BadInput
from bench_core.inputs.text import MIB, read_text
from bench_core.study.scenarios import SCENARIOS


def assigned_names(source: str) -> list[str]:
    nodes = (node for statement in ast.parse(source).body for node in ast.walk(statement))
    return [node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]


def declared(path: Path) -> tuple[str, list[str]]:
    """The scenario that the notebook plans, and the names in its parameters cell."""
    try:
        cells = [cell for cell in json.loads(read_text(path, 50 * MIB))["cells"] if cell["cell_type"] == "code"]
        tagged = [cell for cell in cells if "parameters" in cell["metadata"].get("tags", [])]
        names = assigned_names("".join(tagged[0]["source"]))
    except (ValueError, LookupError, TypeError, SyntaxError):
        raise BadInput(f"{path.name} is not a notebook with a cell tagged 'parameters'") from None
    call = re.search(r"""\bplan\(\s*["'](\w+)["']""", "\n".join("".join(cell["source"]) for cell in cells))
    if not call or call[1] not in SCENARIOS:
        raise BadInput(f'{path.name} never calls bc.plan("SCENARIO", globals()). Start from a copy of one of ours')
    return call[1], names
