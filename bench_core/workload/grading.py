"""Graders. Each gives (the format is valid, the answer is right). A model's output is parsed and never run."""

import ast
import json
import re
import textwrap
import warnings
from collections.abc import Callable
from fractions import Fraction
from itertools import accumulate
from typing import Any

from bench_core.workload.tasks import INTENTS

MAX_GRADED_CHARACTERS = 20_000
Grade = tuple[bool, bool]
WORKED_ANSWER = re.compile(r"#### *-?[\d.,]+\s*$")
_DIGITS = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d{1,300})(?:\.\d+)?|\.\d+"
_NUMBER = re.compile(rf"(?:(?<![\w)])-)?(?:{_DIGITS})(?:[eE][+-]?\d\d?(?!\d))?(?:/[1-9]\d{{0,30}})?")
_LATEX = re.compile(r"\\(left|right|[!,; ])|\\?\$")
_MIRRORED: dict[type, type] = {ast.Gt: ast.Lt, ast.GtE: ast.LtE}


def _plain(text: str) -> str:
    return " ".join(text.casefold().split()).lstrip("\"'`* ").rstrip("\"'`*.! ")


def _comparable(value: Any) -> Any:
    """12.5 equals "12.50", and text ignores case and spacing. "007" stays text."""
    if isinstance(value, dict):
        return {key.casefold(): _comparable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_comparable(item) for item in value]
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        return value
    text = _plain(value)
    return float(text.lstrip("$")) if re.fullmatch(r"\$?-?(0|[1-9]\d{0,11})(\.\d+)?", text) else text


def _boxed(text: str) -> str | None:
    """What the last \\boxed{} holds."""
    _, found, rest = text.rpartition("\\boxed{")
    depths = accumulate((letter == "{") - (letter == "}") for letter in rest)
    return next((rest[:at] for at, depth in enumerate(depths) if depth < 0), None) if found else None


def _formula(text: str) -> str:
    text = re.sub(
        r"\\(?:text|mathrm|mathbf)\{([^{}]*)\}", r"\1", _LATEX.sub("", text).replace("{,}", ",").replace("−", "-")
    )
    return re.sub(r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}", r"\1/\2", text).replace("\\dfrac", "\\frac")


def _value(text: str) -> Fraction | None:
    """Of a text that is one number, and nothing else."""
    text = _formula(text).strip().removesuffix(".")
    above, _, below = text.replace(",", "").partition("/")
    return Fraction(above) / int(below or 1) if _NUMBER.fullmatch(text) else None


def grade_text(reply: str, expected: str) -> Grade:
    """Of a reply that boxes its answer, that alone counts."""
    boxed, wanted = _boxed(reply), _boxed(expected) or expected
    is_right = _comparable(boxed or reply) == _comparable(wanted)
    if boxed is not None or "\\" in wanted:
        given, wanted = (_plain(_formula(text)).replace(" ", "") for text in (boxed or reply, wanted))
        is_right |= given == wanted or (_value(wanted) is not None and _value(given) == _value(wanted))
    return boxed is not None or len(reply.strip().splitlines()) == 1, is_right


def _final_number(text: str) -> Fraction | None:
    """The one in \\boxed{} or after ####, or else the last. A part of a formula is no number."""
    if (boxed := _boxed(text)) is not None:
        return _value(re.sub(r"(?<=\d) *(\\?%|[A-Za-z ]{3,})$", "", _formula(boxed).rpartition("=")[2]))
    _, marked, rest = _formula(text).rpartition("####")
    numbers = list(_NUMBER.finditer(rest))
    if not numbers:
        return None
    number = numbers[0 if marked else -1]
    is_part = re.search(r"(sqrt\{?|√|\^\{?|\}\{|\d:)$", rest[: number.start()])
    return None if is_part or re.match(r"\\(sqrt|pi)|[√π^]", rest[number.end() :]) else _value(number[0])


def grade_number(reply: str, expected: str) -> Grade:
    given = _final_number(reply)
    return given is not None, given is not None and given == _final_number(expected)


def grade_routing(reply: str, expected: str) -> Grade:
    named = set(re.findall(r"\w+", reply.casefold())) & set(INTENTS)
    return _plain(reply) in INTENTS, named == {expected}


def grade_json(reply: str, expected: str) -> Grade:
    """Valid: nothing but JSON, with the keys asked for. Right: the first JSON in the reply has the right values."""
    wanted, text = json.loads(expected), reply.strip()
    start = max(text.find("[" if isinstance(wanted, list) else "{"), 0)
    try:
        value, end = json.JSONDecoder().raw_decode(text, start)
        right = _comparable(value) == _comparable(wanted)
    except (ValueError, RecursionError):
        return False, False
    same_shape = type(value) is type(wanted) and (not isinstance(wanted, dict) or value.keys() == wanted.keys())
    return (start, end) == (0, len(text)) and same_shape, right


def grade_code(reply: str, expected: str) -> Grade:
    """Valid: it parses. Right: the same syntax tree, up to layout, comments and the order of + * min max operands."""
    fenced = re.search(r"```[\w ]*\n(.*?)(```|$)", reply, re.S)
    try:
        wanted, given = _statements(expected), _statements(fenced[1] if fenced else reply.strip("`\n"))
        if len(given) == 1 and isinstance(given[0], ast.FunctionDef) and not isinstance(wanted[0], ast.FunctionDef):
            given = given[0].body
        return bool(given), _canonical(given) == _canonical(wanted)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False, False


def _statements(code: str) -> list[ast.stmt]:
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(textwrap.dedent(code)).body


def _canonical(node: Any) -> str:
    if isinstance(node, list):
        kept = (item for item in node if not (isinstance(item, ast.Expr) and isinstance(item.value, ast.Constant)))
        return f"[{','.join(map(_canonical, kept))}]"
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Mult) and not _joins_sequences(node):
        return f"{type(node.op).__name__}{sorted(map(_canonical, _operands(node, type(node.op))))}"
    if isinstance(node, ast.Compare) and len(node.ops) == 1 and type(node.ops[0]) in _MIRRORED:
        return _canonical(ast.Compare(node.comparators[0], [_MIRRORED[type(node.ops[0])]()], [node.left]))
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and not node.keywords:
        name, args = node.func.id, node.args
        if name == "abs" and len(args) == 1 and isinstance(args[0], ast.BinOp) and isinstance(args[0].op, ast.Sub):
            name, args = "distance", [args[0].left, args[0].right]
        if name in ("min", "max", "distance"):
            return f"{name}{sorted(map(_canonical, args))}"
    if isinstance(node, ast.AST):
        return f"{type(node).__name__}({','.join(_canonical(value) for _, value in ast.iter_fields(node))})"
    return repr(node)


def _joins_sequences(node: ast.BinOp) -> bool:
    return any(
        isinstance(part, ast.List | ast.Tuple | ast.JoinedStr) or isinstance(getattr(part, "value", None), str)
        for part in ast.walk(node)
    )


def _operands(node: ast.expr, operator: type) -> list[ast.expr]:
    if isinstance(node, ast.BinOp) and isinstance(node.op, operator):
        return _operands(node.left, operator) + _operands(node.right, operator)
    return [node]


GRADERS: dict[str, Callable[[str, str], Grade]] = {
    "text": grade_text,
    "number": grade_number,
    "routing": grade_routing,
    "json": grade_json,
    "extraction": grade_json,
    "code": grade_code,
}


def grade(grader: str, reply: str, expected: str) -> Grade:
    if grader in ("text", "number"):  # the answer ends a long derivation
        reply = reply[-MAX_GRADED_CHARACTERS:]
    return GRADERS[grader](reply, expected) if len(reply) <= MAX_GRADED_CHARACTERS else (False, False)


def is_gradable(grader: str, expected: str) -> bool:
    """An expected answer must pass its own grader. A number must be the only one, or be marked."""
    if grader == "number" and not re.search(r"####|\\boxed", expected) and len(_NUMBER.findall(_formula(expected))) > 1:
        return False
    try:
        return grade(grader, expected, expected)[1]
    except (ValueError, IndexError):
        return False
