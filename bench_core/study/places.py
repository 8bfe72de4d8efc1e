"""A run folder is made to be published, so it names no folder and no private host of the machine that made it.

Each gets a stand-in. What that stands for is kept in the user's own state folder, for resuming and for `--from`.
"""

import hmac
import os
import re
import secrets
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

STAND_IN = re.compile(r"private-[0-9a-f]{10}|host-[0-9a-f]{10}\.invalid")
_PROVIDERS = """openai.com anthropic.com openrouter.ai together.xyz together.ai fireworks.ai groq.com cerebras.ai
deepinfra.com nebius.com nebius.ai mistral.ai deepseek.com x.ai sambanova.ai novita.ai cohere.com cohere.ai
generativelanguage.googleapis.com huggingface.co github.com"""
_PUBLIC = re.compile(rf"localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1\]|.*\.invalid|(.*\.)?({'|'.join(_PROVIDERS.split())})")
_HOST = re.compile(r"(?<=://)(\[[0-9a-fA-F:]+\]|\w[\w.-]*\w|\w)|(?<![\w.])\d{1,3}(\.\d{1,3}){3}(?![\w.])")
_BARE_HOST = re.compile(r"(?i)(?:\b(?:url|cluster|host)[\"']?[:=] *[\"']?)(?!auto\b|local\b)(\w[\w.-]*)(?![\w.-]*://)")
_FOLDER = re.compile(r"(?<![^\s\"'=,\[:])(?!/(usr|bin|dev|etc|v1|root/\.cache)/|//)~?(/[^/\s\"':,\]}]+)+/")
_OWN_WORDS = ("name", "facts", "targets", "baseline")  # which the user chose for the reader


def _state() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state", "benchbook", "places")


@cache
def _stand_in(form: str, real: str, state: Path) -> str:
    """It is salted, since a host's name is easily guessed from a plain hash."""
    salt = secrets.token_hex(16)
    with suppress(OSError):  # with no state folder, a run can still be resumed from beside its files
        state.mkdir(mode=0o700, parents=True, exist_ok=True)
        with suppress(FileExistsError):
            (state / "salt").symlink_to(salt)  # made whole or not at all, whoever comes first
        salt = os.readlink(state / "salt")
    name = form.format(hmac.new(salt.encode(), os.fsencode(real), "sha256").hexdigest()[:10])
    with suppress(OSError):
        if not (state / name).exists():
            (state / name).write_bytes(os.fsencode(real))
    return name


def folder(path: str | Path) -> str:
    return _stand_in("private-{}", os.path.expanduser(path), _state())


def host(name: str) -> str:
    return name if _PUBLIC.fullmatch(name.lower()) else _stand_in("host-{}.invalid", name, _state())


def _each_text(data: Any, change: Callable[[str, str], str], key: str = "") -> Any:
    if isinstance(data, dict):
        return {name: _each_text(item, change, name) for name, item in data.items()}
    if isinstance(data, list):
        return [_each_text(item, change, key) for item in data]
    return change(key, data) if isinstance(data, str) else data


def _masked(key: str, text: str) -> str:
    if key in _OWN_WORDS:
        return text
    if key and re.fullmatch(r"~?/[^:=,\"']* [^:=,\"']*", text) and os.path.exists(os.path.expanduser(text)):
        return f"{folder(os.path.dirname(text))}/{os.path.basename(text)}"
    text = _BARE_HOST.sub(lambda found: found[0].removesuffix(found[1]) + host(found[1]), f"{key}: {text}")
    text = _HOST.sub(lambda found: host(found[0]), text.removeprefix(f"{key}: "))
    return _FOLDER.sub(lambda found: f"{folder(found[0][:-1])}/", text)


def masked(data: Any) -> Any:
    """With a stand-in for each private host, and for the folder of each path from the root or from ~."""
    return _each_text(data, _masked)


def _real(stand_in: str) -> str:
    try:
        return os.fsdecode((_state() / stand_in).read_bytes())
    except OSError:
        return stand_in


def restored(data: Any) -> Any:
    """On another machine a host stays masked, and a file has its bare name."""

    def restore(key: str, text: str) -> str:
        text = STAND_IN.sub(lambda found: _real(found[0]), text)
        return text if key == "cwd" else without_folders(text)

    return _each_text(data, restore)


def without_folders(data: Any) -> Any:
    return _each_text(data, lambda _, text: re.sub(r"private-[0-9a-f]{10}/", "", text))


def of(data: Any) -> dict[str, str]:
    """The private hosts and folders of this data, with their stand-ins, to take out of what a server says."""

    def pairs() -> Iterator[tuple[str, str]]:
        for name in STAND_IN.findall(str(masked(data))):
            real = _real(name)
            if re.search(r"[./:]", real):
                yield real, name
            else:  # a host of one word may also be the name of its engine
                yield from ((f"//{real}", f"//{name}"), (f"{real}:", f"{name}:"))

    return dict(sorted(pairs(), key=lambda pair: -len(pair[0])))
