"""YAML with JSON's scalars, no repeated keys, and the place of every value kept for messages."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from bench_core.errors import BadInput
from bench_core.inputs.text import MIB, read_text

MAX_VALUES = 100_000
MAX_CHARACTERS = 4 * MIB
Location = tuple[str | int, ...]
NO_BREAK_SPACE = "it holds a no-break space, as text copied from a page may. Type a plain space"
_ODD_SPACE = re.compile("[\u00a0\u2007\u2009\u200b\u202f]")
_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}


class Typed(float):
    """A number that remembers its spelling, so that the version 3.10 stays 3.10 where text is wanted."""

    text: str


@dataclass
class Document:
    data: Any
    folder: Path  # paths in the data are relative to this
    places: dict[Location, str] = field(default_factory=dict)
    text: str = ""  # as written, if it was

    def place(self, location: Location) -> str:
        """The file and line of a value, or of the nearest value that holds it."""
        return next(self.places[location[:n]] for n in range(len(location), -1, -1) if location[:n] in self.places)

    def refuse(self, location: Location, problem: str) -> BadInput:
        return BadInput(f"{self.place(location)}: {problem}")


def load_file(path: Path) -> Document:
    return parse(read_text(path, MIB), path.name, path.absolute().parent)


def parse(text: str, name: str, folder: Path) -> Document:
    document = Document(None, folder, {(): name}, text)

    values = characters = 0  # an alias counts each time that it is used

    def build(node: yaml.Node, at: Location) -> Any:
        nonlocal values, characters
        values, characters = values + 1, characters + (len(node.value) if isinstance(node, yaml.ScalarNode) else 0)
        if characters > MAX_CHARACTERS:
            raise BadInput(f"{name}: its aliases expand to more than the limit of {MAX_CHARACTERS // MIB} MiB.")
        document.places.setdefault(at, f"{name}:{node.start_mark.line + 1}")
        if values > MAX_VALUES or len(at) > 30:
            raise BadInput(f"{name}: more than {MAX_VALUES:,} values, or nested more than 30 deep.")
        if isinstance(node, yaml.SequenceNode):
            return [build(item, (*at, n)) for n, item in enumerate(node.value)]
        if isinstance(node, yaml.ScalarNode):
            if not node.style and (odd := _ODD_SPACE.search(node.value)):
                raise BadInput(f"{document.place(at)}: {NO_BREAK_SPACE} (for U+{ord(odd[0]):04X}), or use quotes.")
            return node.value if node.style else _scalar(node.value)
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key, value in node.value:
            place = f"{name}:{key.start_mark.line + 1}"
            if not isinstance(key, yaml.ScalarNode):
                raise BadInput(f"{place}: a key must be plain text. Put quotes around a value that starts with '{{'.")
            characters += len(key.value)
            if _ODD_SPACE.search(key.value):
                raise BadInput(f"{place}: {NO_BREAK_SPACE}.")
            if key.value in own:
                raise BadInput(f"{place}: '{key.value}' is given twice. Keep one.")
            if key.value == "<<" and isinstance(value, yaml.MappingNode):
                merged |= build(value, (*at, "<<"))
                continue
            document.places[(*at, key.value)] = place
            own[key.value] = build(value, (*at, key.value))
        return merged | own

    try:
        root = yaml.compose(text, Loader=yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:  # its own text would quote the line, which may hold a key
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        if _ODD_SPACE.search("".join(text.split("\n")[max(line - 2, 0) : line])):
            raise BadInput(f"{name}:{line}: {NO_BREAK_SPACE}.") from None
        raise BadInput(f"{name}:{line}: not valid YAML: {error.problem}. Check indents (spaces) and quotes.") from None
    except (yaml.YAMLError, RecursionError):
        raise BadInput(f"{name}: not valid YAML: it holds a control character or is nested too deeply.") from None
    document.data = None if root is None else build(root, ())
    return document


def _scalar(text: str) -> Any:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if re.fullmatch(r"-?(0|[1-9]\d{0,17})", text):
        return int(text)
    if re.fullmatch(r"-?(0|[1-9]\d{0,17})(\.\d+)?([eE][+-]?\d{1,2})?", text):
        number = Typed(text)
        number.text = text
        return number
    return text
