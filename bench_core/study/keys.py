"""One rule for keys, over the whole plan: none is written in it, and any value can come from a variable."""

import os
import re
from collections.abc import Iterator
from typing import Any

Location = tuple[str | int, ...]

HOW_TO_PASS = (
    "Put the key in an environment variable, and name that as `api_key_env`, or write {env:NAME} for the value"
)
_WORDS = r"api[-_]?key|key|token|secret|pass|passw(or)?d|pwd|auth|authorization|credentials?|cookie|sig|signature"
SECRET_NAME = re.compile(rf"(^|[-_.])({_WORDS})$|(?-i:[a-z](Key|Token|Secret|Password))$", re.I)
# Fields of a request or a server that end like a key's name, and are none.
_HARMLESS = re.compile(r"cache|(^|[-_])(bos|eos|pad|unk|stop|start|end|special|per|first|think|no|ssl|tls)[-_]", re.I)
_SHAPED = re.compile(r"\b(sk-[\w-]{16,}|(hf|gsk|fw)_[A-Za-z0-9]{20,}|AIza[\w-]{20,}|Bearer (?!\{env:|\$)\S{8,})")
# NAME=value, --name value, ?name=value, "name": "value" and user:password@, inside any text.
_INLINE = re.compile(
    r"""(?P<flag>(?<![\w-])--?[\w.-]+)[ =]+["']?(?P<argument>[^\s"'-][^\s"']*)"""
    r"""|(?P<query>[?&]code)=(?P<code>[^\s&"']+)"""
    r"""|://[^/\s:@]+:(?P<password>[^/\s@]+)@"""
)
_ASSIGNED = re.compile(r"""(?<![\w.-])([\w.-]+)(?:["']?[=]|["']: ?|(?<=[a-z]): )["']?(?:Bearer )?([^\s"'&,]+)""")
_VARIABLE = re.compile(r"\{env:([A-Za-z_]\w*)\}")
_FREE_TEXT = ("name", "api_key_env", "api_key_header")


def _is_secret(name: str, value: Any) -> bool:
    is_literal = isinstance(value, str) and value.lower() not in ("", "true", "false", "none", "0", "1")
    return bool(
        is_literal
        and not re.match(r"(Bearer )?(\$|\{env:)", value)
        and SECRET_NAME.search(name)
        and not _HARMLESS.search(name)
    )


def _in_text(text: str) -> Iterator[str]:
    yield from (found[0] for found in _SHAPED.finditer(text))
    yield from (found[2] for found in _ASSIGNED.finditer(text) if _is_secret(found[1], found[2]))
    for found in _INLINE.finditer(text):
        value = found["argument"] or found["code"] or found["password"]
        if _is_secret(found["flag"] or "key", value):
            yield value


def literal_keys(value: Any, at: Location = ()) -> Iterator[tuple[Location, str]]:
    """Each key that is written out in this data, with its place."""
    if isinstance(value, dict):
        for name, item in value.items():
            if name not in _FREE_TEXT and _is_secret(str(name), item):
                yield (*at, name), item
            yield from literal_keys(item, (*at, name))
    elif isinstance(value, list):
        for number, item in enumerate(value):
            flag = value[number - 1] if number else None
            if (
                isinstance(flag, str)
                and re.fullmatch(r"--?[\w.-]+", flag)
                and _is_secret(flag, item)
                and item[0] != "-"
            ):
                yield (*at, number), item
            yield from literal_keys(item, (*at, number))
    elif isinstance(value, str):
        yield from ((at, key) for key in _in_text(value))


def masked(value: Any) -> Any:
    """For what an earlier release recorded, whose rule was looser."""
    return replaced(value, {key: "[key]" for _, key in literal_keys(value)})


def replaced(value: Any, stand_ins: dict[str, str]) -> Any:
    if isinstance(value, dict):
        return {name: replaced(item, stand_ins) for name, item in value.items()}
    if isinstance(value, list):
        return [replaced(item, stand_ins) for item in value]
    if isinstance(value, str):
        for text in sorted(stand_ins, key=len, reverse=True):
            value = value.replace(text, stand_ins[text])
    return value


def variables(value: Any) -> list[str]:
    """The names in each {env:NAME}."""
    return list(dict.fromkeys(_VARIABLE.findall(repr(value))))


def filled(value: Any) -> Any:
    return replaced(value, {f"{{env:{name}}}": os.environ.get(name, "").strip() for name in variables(value)})


def stand_ins(value: Any) -> dict[str, str]:
    """From each variable's value back to its {env:NAME}, for what is recorded."""
    return {secret: f"{{env:{name}}}" for name in variables(value) if (secret := os.environ.get(name, "").strip())}
