"""Reasoning that a server leaves in the text of a reply, between the model's own marks."""

import re

# How it opens and closes. The second list is of marks that a chat template may have opened in the prompt.
_OPENED = [(f"<{name}>", f"</{name}>") for name in ("thinking", "thought", "reasoning")]
_OPENED += [("<|begin_of_thought|>", "<|end_of_thought|>"), ("analysis", "assistantfinal")]
_TEMPLATED = [(f"<{name}>", f"</{name}>") for name in ("think", "seed:think", "mm:think")]
_TEMPLATED += [("[THINK]", "[/THINK]"), ("◁think▷", "◁/think▷"), ("<|START_THINKING|>", "<|END_THINKING|>")]
_TEMPLATED += [("<|channel|>analysis", "<|channel|>final<|message|>"), ("<|channel>thought", "<channel|>")]
_ANY = re.compile("|".join(re.escape(mark) for pair in (*_OPENED, *_TEMPLATED) for mark in pair if mark != "analysis"))


def answer_start(text: str, is_cut: bool) -> int:
    """Where the answer begins: 0 with no reasoning, and the end of the text if it never does."""
    start = text.lstrip()
    if is_cut and start and any(opening.startswith(start) for opening, _ in _TEMPLATED):
        return len(text)
    if not _ANY.search(text):
        return 0
    for opening, closing in (*_TEMPLATED, *_OPENED):
        before, found, _ = text.partition(closing)
        if start.startswith(opening) and (found or opening != "analysis"):
            return len(before) + len(found)
        if found and (opening, closing) in _TEMPLATED and opening not in before and not before.endswith("`"):
            return len(before) + len(found)
    return 0
