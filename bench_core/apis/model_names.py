"""Whether two ids name one model. Servers add dates, owners and formats to an id, or leave them off."""

import re

_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d\d-20\d\d|(?<![\d.])\d{4,8}(?![\db])")
# A word that makes it another model, if only one id has it.
_TIERS = {"mini", "nano", "tiny", "small", "medium", "large", "pro", "max", "plus", "flash", "lite", "air", "coder"}
_TIERS |= {"haiku", "sonnet", "opus", "distill", "codex", "o", "vl", "guard"}
_NO_NAME = {"latest", "free", "nitro", "floor", "gguf", "instruct", "it", "chat", "turbo", "versatile", "instant", "v"}


def _words(name: str) -> set[str]:
    text = _DATE.sub("", name.lower().rstrip("/").rpartition("/")[2])
    text = re.sub(r"(?<=\d)[-_p](?=\d(?![\d.]*b))", ".", text)  # 3-5 and 3p5 are 3.5
    return set(re.findall(r"[a-z]+|\d+(?:\.\d+)*b?", text)) - _NO_NAME


def is_same_model(first: str, second: str) -> bool:
    fewer, more = sorted(map(_words, (first, second)), key=len)
    return fewer <= more and not (more - fewer) & _TIERS
