"""A server's error may quote the prompt. The user's own text is taken out before the error is recorded."""

import html
import json
import re
from urllib.parse import unquote

# Words of errors, which stay unless they stand beside a quoted word.
_OF_ERRORS = """http error invalid request context length size window maximum token tokens limit exceeds exceeded model
server message messages content input prompt long large failed rate found allowed supported must tool tools choice
requires validation policy blocked rejected internal finish reason stream reply this that with your"""
_PLAIN = frozenset(_OF_ERRORS.split())
_SHORTEST = 4  # letters; any text holds most shorter words
_MOST_READ = 1600
_WORD = re.compile(r"[a-zA-Z0-9]+|[^\W_]")


def _unescaped(text: str) -> str:
    text = re.sub(r"\\+(?:u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2}))", lambda code: chr(int(code[1] or code[2], 16)), text)
    return html.unescape(unquote(re.sub(r"\\+[nrt]", " ", text)))


def without_quotes(error: str | None, private: object) -> str | None:
    """Each run of words that `private` holds becomes [prompt], however it was cut short or escaped."""
    if not error:
        return error
    text, own = _unescaped(error[:_MOST_READ]), json.dumps(private, ensure_ascii=False).casefold()
    runs: list[list[re.Match[str]]] = [[]]
    for word in _WORD.finditer(text):
        is_held = word[0].casefold() in own or not word[0].isascii()
        if is_held and word.start() >= len("HTTP 400") * text.startswith("HTTP "):
            runs[-1].append(word)
        else:
            runs.append([])
    for run in reversed(runs):
        telling = (w for w in run if not w[0].isascii() or len(w[0]) >= _SHORTEST and w[0].casefold() not in _PLAIN)
        if any(telling) or (len(run) > 2 and text[run[0].start() : run[-1].end()].casefold() in own):
            text = f"{text[: run[0].start()]}[prompt]{text[run[-1].end() :]}"
    return text
