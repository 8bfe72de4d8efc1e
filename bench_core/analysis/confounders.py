"""Whether a difference between two points may come from something other than what was compared."""

from collections.abc import Iterable

from bench_core.analysis.facts import MODEL_FACTS
from bench_core.analysis.summary import Summary

_NO_FACTORS = ("name", "url", "address", "price", "provider_name")
_MATTER = ("precision", "gpu", "gpus", "engine", "speculative")
# Varying a factor changes these with it.
_FOLLOWS = {
    "model": (*MODEL_FACTS, "model file"),
    "precision": ("model file", "weights_gb"),
    "engine": ("engine build", "engine settings"),
    "gpu": ("driver", "server machine"),
}


def _is_on_cpu(point: Summary) -> bool:
    return point.facts.get("engine") in ("llama-server", "llama-cpp-python") and not point.facts.get("gpu")


def confounders(a: Summary, b: Summary, varied: Iterable[str]) -> tuple[list[str], list[str]]:
    """What else differs between two points, and what matters but is not known of both."""
    meant = {name for factor in varied for name in (factor, *_FOLLOWS.get(factor, ()))}
    first, second = (point.facts | point.setup for point in (a, b))
    if any(first.get(factor) != second.get(factor) for factor in varied):  # that is how the factor was varied
        meant.add("command")
    irrelevant = {*MODEL_FACTS[1:], *(("gpu", "gpus") if _is_on_cpu(a) and _is_on_cpu(b) else ())}
    differing, unknown = [], []
    for name in dict.fromkeys([*first, *second, *_MATTER]):
        ours, theirs = first.get(name), second.get(name)
        if name in meant or name in _NO_FACTORS:
            continue
        if ours is None or theirs is None:
            if name in (*a.facts, *b.facts, *_MATTER) and name not in irrelevant:
                unknown.append(name)
        elif str(ours).casefold() != str(theirs).casefold() and ours != theirs:
            differing.append(name)
    follow_precision = _FOLLOWS["precision"] if "precision" in differing else ()
    named = ("model" if name in _FOLLOWS["model"] else name for name in differing if name not in follow_precision)
    return list(dict.fromkeys(named)), unknown
