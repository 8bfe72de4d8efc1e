"""One tool call, from its pieces. Servers stream these in more ways than OpenAI's own."""

import json
from typing import Any


def is_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except (ValueError, RecursionError):
        return False


class Call:
    def __init__(self) -> None:
        self.id = self.name = ""
        self.pieces: list[str] = []  # of its arguments
        self.further: dict[str, Any] = {}  # such as a signature, which must go back with it

    def add(self, own_id: object, name: object, arguments: object) -> str:
        """Returns what is new. A server may repeat the name, or all the arguments so far, in every piece."""
        text = json.dumps(arguments) if isinstance(arguments, dict) else str(arguments or "")
        name = "" if name == self.name else str(name or "")
        self.id, self.name = self.id or str(own_id or ""), self.name + name
        new = text.removeprefix(self.pieces[-1]) if self.pieces and text.startswith("{") else text
        self.pieces += [text] if text else []
        return name + new

    @property
    def arguments(self) -> str:
        joined = "".join(self.pieces)
        return next(filter(is_object, (joined, "".join(self.pieces[1:]), *self.pieces[-1:])), joined or "{}")

    def whole(self, number: int) -> dict[str, Any]:
        function = {"name": self.name, "arguments": self.arguments}
        return {"id": self.id or f"call{number:05}", "type": "function", "function": function} | self.further
