"""Questions about deployments, answered from the points: ratios and flips, scaling, ceilings, and what to choose."""

import re
from itertools import combinations

from bench_core.analysis.comparisons import compare, confounders, grouped, same_setting, usable
from bench_core.analysis.facts import MODEL_FACTS
from bench_core.analysis.speed import Figures
from bench_core.study.model import ReportSettings, UseCase

RATE = "throughput_tok_s"
QUEUEING_FACTOR = 2  # TTFT this many times that of the lightest load is taken as queueing


def speed_points(points: list[Figures]) -> list[Figures]:
    return [point for point in points if point["notebook"] in ("rounds", "concurrency")]


def but_streams(point: Figures) -> tuple[str, str]:
    return point["scenario"], re.sub(r"-?\bc\d+\b", "", point["setting"])


def sweeps(points: list[Figures]) -> list[list[Figures]]:
    """Each target's points that differ in concurrency alone, lightest first."""
    groups = grouped(points, lambda point: (point["family"], point["label"], but_streams(point)))
    return [sorted(group, key=lambda point: point["concurrency"]) for group in groups.values()]


def apart_from(point: Figures, fact: str) -> tuple[object, ...]:
    """What must be equal for two points to differ in this fact alone. A label ends in a date if measured twice."""
    follows = {fact, "weights_gb", *(MODEL_FACTS if fact == "model" else ())}
    facts = sorted((name, str(value)) for name, value in point["facts"].items() if name not in follows)
    return point["family"], point["label"].partition(point["target"])[2], *facts


def _decided(result: Figures | None, margin: float) -> str | None:
    """A winner is named only where the difference is real and larger than the margin."""
    sizeable = result and max(result["ratio"], 1 / result["ratio"]) > 1 + margin
    return result["verdict"] if result and sizeable and result["verdict"] in ("better", "worse") else None


def ratios(points: list[Figures], fact: str, margin: float) -> list[Figures]:
    """Throughput at each level of a fact ÷ its first level, all else equal. `flips_from` marks a change of winner."""
    known = [point for point in usable(speed_points(points)) if point["facts"].get(fact) is not None]
    rows = []
    for group in grouped(known, lambda point: (apart_from(point, fact), but_streams(point))).values():
        base, *others = sweeps(group)
        at_load = {point["concurrency"]: point for point in base}
        for sweep in (sweep for sweep in others if sweep[0]["facts"][fact] != base[0]["facts"][fact]):
            leader: tuple[str, int] | None = None
            for point in sweep:
                result = point["concurrency"] in at_load and compare(point, at_load[point["concurrency"]], RATE, margin)
                if result:
                    winner = _decided(result, margin)
                    flips_from = leader[1] if winner and leader and leader[0] != winner else None
                    leader = (winner, point["concurrency"]) if winner else leader
                    other = at_load[point["concurrency"]]
                    extra = {
                        "level": point["facts"][fact],
                        "base_level": other["facts"][fact],
                        "flips_from": flips_from,
                    }
                    rows.append(result | extra | {"confounders": confounders(point, other, [fact])[0]})
    return rows


def gpu_scaling(points: list[Figures], margin: float) -> list[Figures]:
    known = [point for point in usable(speed_points(points)) if point["facts"].get("gpus") and point[RATE]]
    rows = []
    for group in grouped(known, lambda point: (apart_from(point, "gpus"), same_setting(point))).values():
        group.sort(key=lambda point: point["facts"]["gpus"])
        fewest, fastest = group[0], max(group, key=lambda point: point[RATE])
        if fewest["facts"]["gpus"] == group[-1]["facts"]["gpus"]:
            continue
        # The best count is the smallest that the fastest does not clearly beat.
        best = next(p for p in group if _decided(compare(p, fastest, RATE, margin), margin) != "worse")
        is_tested = all(len(point["repeat_values"][RATE]) > 1 for point in group)
        for point in group:
            fewer = [other for other in group if other["facts"]["gpus"] < point["facts"]["gpus"]]
            faster = [o["facts"]["gpus"] for o in fewer if _decided(compare(point, o, RATE, margin), margin) == "worse"]
            efficiency = point["throughput_per_gpu_tok_s"] / fewest["throughput_per_gpu_tok_s"]
            rows.append(
                point
                | {
                    "efficiency": efficiency,
                    "is_best": is_tested and point is best,
                    "slower_than": max(faster, default=None),
                }
            )
    return rows


def stream_scaling(points: list[Figures], margin: float) -> list[Figures]:
    """Each point against its target's lightest load."""
    rows = []
    for sweep in sweeps([point for point in usable(speed_points(points)) if point[RATE]]):
        base, queueing = sweep[0], False
        for point in sweep[1:]:
            gain, test = point[RATE] / base[RATE], compare(point, base, RATE, margin) or {}
            starts = (
                not queueing
                and bool(base["ttft_p50_s"])
                and (point["ttft_p50_s"] or 0) > QUEUEING_FACTOR * base["ttft_p50_s"]
            )
            queueing |= starts
            rows.append(
                point
                | {"base_concurrency": base["concurrency"], "gain": gain, "queueing_starts": starts}
                | {
                    "gain_interval": test["low"] and (test["low"], test["high"]),
                    "efficiency": gain * base["concurrency"] / point["concurrency"],
                    "wait": point["latency_p50_s"] / base["latency_p50_s"],
                }
            )
    return rows


def _within(point: Figures, name: str, limit: float | None, rank: int) -> bool | None:
    """Whether a percentile is within a limit, with failed requests as misses. None if it is not known."""
    if limit is None:
        return True
    key = f"{name}_p{rank}_s"
    if point["requests_failed"] > (1 - rank / 100) * (point["requests_ok"] + point["requests_failed"]):
        return False
    if point[key] is None or not usable([point]):
        return None
    value = point.get("with_failures", point)[key]
    return value is not None and value <= limit


def ceilings(points: list[Figures], settings: ReportSettings) -> list[Figures]:
    """The most streams within the latency limit, below the first load that misses it."""
    rows = []
    for sweep in (
        sweeps([p for p in speed_points(points) if p["verdict"] != "skipped"]) if settings.latency_limit else ()
    ):
        within = [_within(point, "latency", settings.latency_limit, settings.percentile) for point in sweep]
        stop = next((n for n, ok in enumerate(within) if ok is False), len(sweep))
        top = max((n for n in range(stop) if within[n]), default=None)
        rows.append(
            sweep[top or 0]
            | {"ceiling": None if top is None else sweep[top]["concurrency"]}
            | {
                "wall": sweep[stop]["concurrency"] if stop < len(sweep) else None,
                "unchecked": top != stop - 1 and stop > 0,
            }
        )
    return rows


def recommend(points: list[Figures], case: UseCase, rank: int) -> list[Figures]:
    """For each family, the cheapest deployment shown to meet the use case: by price, else by GPU count."""
    rows = []
    for family, members in grouped(speed_points(points), lambda point: point["family"]).items():
        fitting, unchecked = [], 0
        for group in grouped(members, lambda point: point["label"]).values():
            loaded = [point for point in group if point["concurrency"] >= case.concurrency]
            at_load = [point for point in loaded if point["concurrency"] == min(p["concurrency"] for p in loaded)]
            context = group[0]["facts"].get("context")
            tests = [_within(p, name, getattr(case, name), rank) for p in at_load for name in ("ttft", "latency")]
            tests += [True if not case.context else context and context >= case.context]
            tests += [(at_load and usable(at_load) == at_load) or None]
            if all(tests):
                slowest = max(at_load, key=lambda point: point["latency_p50_s"])
                fitting.append(slowest["facts"] | slowest)
            else:
                unchecked += False not in tests
        # A machine is paid for by the hour whatever its speed, so hourly prices are compared as they are.
        priced = [point for point in fitting if point.get("cost_per_request") is not None] or fitting
        keys = ("cost_per_hour", "cost_per_request", "gpus")
        key = next((key for key in keys if all(point.get(key) is not None for point in priced)), None)
        best = min(priced, key=lambda p: (p[key] if key else 0, p["latency_p50_s"]), default={"family": family})
        rows.append(
            best | {"use_case": case.name, "chosen_by": key, "qualifying": len(fitting), "unchecked": unchecked or None}
        )
    return rows


def reversals(points: list[Figures], margin: float) -> list[tuple[str, str]] | None:
    """Pairs of targets of which each decodes clearly faster than the other somewhere. None if nothing was testable."""
    faster, tested = set(), False
    for group in grouped(points, lambda point: (point["family"], point["run"], same_setting(point))).values():
        for a, b in combinations(group, 2):
            result = compare(a, b, "tpot_p50_s", margin)
            tested |= bool(result and result["low"])
            if winner := _decided(result, margin):
                faster.add((a["target"], b["target"]) if winner == "better" else (b["target"], a["target"]))
    return sorted((a, b) for a, b in faster if a < b and (b, a) in faster) if tested else None


def capacity(points: list[Figures]) -> list[Figures]:
    """The highest rate that met its limits below the first that missed them."""
    judged = [point for point in points if point["notebook"] == "capacity" and point["has_limits"]]
    rows = []
    for group in grouped(
        judged, lambda p: (p["family"], p["scenario"], p["label"], re.sub(r"-?(rate|x)[\d.e+-]+$", "", p["setting"]))
    ).values():
        steps = sorted((point for point in group if point.get("offered_rps")), key=lambda point: point["offered_rps"])
        # A step at which the client gave out, or that was cut short, says nothing of the server.
        tried = [
            p
            for p in steps
            if "limits_met" in p
            and not any(f["severity"] == "invalid" and f["code"] != "errors" for f in p["findings"])
        ]
        stop = next((n for n, point in enumerate(tried) if not point["limits_met"]), len(tried))
        best = tried[stop - 1] if stop else None
        rows.append(
            {
                name: group[0][name]
                for name in ("family", "scenario", "target", "label", "input_tokens", "output_tokens")
            }
            | {"max_rate_rps": best and best["offered_rps"], "goodput_rps": best and best["goodput_rps"]}
            | {"missed_rate_rps": tried[stop]["offered_rps"] if stop < len(tried) else None}
            | {"point": (best or group[0])["id"], "steps": len(steps), "unchecked_steps": len(steps) - len(tried)}
        )
    return rows
