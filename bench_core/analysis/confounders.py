"""Whether a difference between two points may come from something other than what was compared."""

from collections.abc import Iterable

from bench_core.analysis.facts import MODEL_FACTS
from bench_core.analysis.summary import Summary

_NO_FACTORS = ("name", "url", "address", "price", "provider_name")
_MATTER = ("precision", "gpu", "gpus", "engine", "speculative")
_TEMPLATE_SLACK = 2  # tokens; without a tokenizer, a template's size is an estimate
# Varying a factor changes these with it.
_FOLLOWS = {
    "model": (*MODEL_FACTS, "model file", "chat template"),
    "precision": ("model file", "weights_gb"),
    "engine": ("engine build", "engine settings"),
    "gpu": ("driver", "server machine"),
}


def _is_on_cpu(point: Summary) -> bool:
    return point.facts.get("engine") in ("llama-server", "llama-cpp-python") and not point.facts.get("gpu")


def _room(point: Summary) -> int | None:
    """The replies that the server took at once, if that was fewer than were asked for."""
    if point.load == "open":
        return point.setup["slots"]
    return point.setup["slots"] or point.streaming_peak if point.is_short_of_slots else None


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
        if name in meant or name in (*_NO_FACTORS, "slots"):
            continue
        if ours is None or theirs is None:
            if name in (*a.facts, *b.facts, *_MATTER) and name not in irrelevant:
                unknown.append(name)
        elif str(ours).casefold() != str(theirs).casefold() and ours != theirs:
            differing.append(name)
    if "chat template" in differing and abs(first["chat template"] - second["chat template"]) <= _TEMPLATE_SLACK:
        differing.remove("chat template")
    if "slots" not in meant and _room(a) != _room(b) and a.concurrency == b.concurrency:
        differing.append("slots")
    follow_precision = _FOLLOWS["precision"] if "precision" in differing else ()
    of_model = _FOLLOWS["model"] if "model" in differing else _FOLLOWS["model"][:-1]
    named = ("model" if name in of_model else name for name in differing if name not in follow_precision)
    return list(dict.fromkeys(named)), unknown
