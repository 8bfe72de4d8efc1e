"""Makes a run folder from AIPerf's per-request export or `vllm bench serve`'s detailed JSON."""

import re
import time
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from typing import Any

import msgspec

from bench_core import metrics
from bench_core.errors import BadInput
from bench_core.inputs.text import MIB, json_values, read_text, sha256_of
from bench_core.record import folder, journal, provenance, store
from bench_core.record.schema import ANALYSIS, FORMAT, Block, Point, Request
from bench_core.shapes import Closed, Open
from bench_core.study.model import Study
from bench_core.study.recipe import Recipe

MAX_BYTES = 512 * MIB
_SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "sec": 1.0}
_SCENARIO = "concurrency"
Fields = dict[str, Any]


def _timed(ttft: float | None, gaps: list[float], latency: float | None) -> Fields:
    """Neither tool keeps the time of the finish reason, so the last chunk that it saw ends the latency."""
    chunks = list(accumulate(gaps, initial=ttft)) if ttft is not None else []
    latency = latency if latency is not None else chunks[-1]
    last = None if ttft is None else latency
    return {
        "ttft_s": ttft,
        "last_token_s": last,
        "latency_s": latency,
        "ended_s": latency,
        "chunks_us": [round(t * 1e6) for t in chunks],
    }


def _aiperf(record: Fields, zero_ns: int) -> Fields:
    about, measures = record["metadata"], record.get("metrics") or {}

    def count(name: str) -> int | None:
        return int(measures[name]["value"]) if name in measures else None

    def seconds(name: str) -> Any:
        if name not in measures:
            return None
        value, scale = measures[name]["value"], _SECONDS[measures[name]["unit"]]
        return [item * scale for item in value] if isinstance(value, list) else value * scale

    row = {
        "sent_s": (about["request_start_ns"] - zero_ns) / 1e9,
        "phase": "warmup" if about.get("benchmark_phase") == "warmup" else "measured",
        "ended_s": (about["request_end_ns"] - about["request_start_ns"]) / 1e9,
    }
    if about.get("was_cancelled"):
        return row | {"status": "cancelled"}
    if error := record.get("error"):
        return row | {
            "status": "rate_limited" if str(error.get("code")) == "429" else "http_error",
            "error": str(error.get("message"))[:400],
        }
    tokens = count("usage_completion_tokens")
    return (
        row
        | _timed(seconds("time_to_first_token"), seconds("inter_chunk_latency") or [], seconds("request_latency"))
        | {
            "status": "ok",
            "first_answer_s": seconds("time_to_first_output_token"),
            "input_tokens": count("usage_prompt_tokens") or count("input_sequence_length"),
            "output_tokens": tokens or count("output_sequence_length") or 0,
            "token_source": "usage" if tokens else "tokenizer",
        }
    )


def _failure(error: str) -> str:
    if re.search(r"\b429\b|too many requests|rate.?limit", error, re.I):
        return "rate_limited"
    return "http_error" if error else "empty"


def _vllm(result: Fields) -> Iterator[Fields]:
    if "start_times" not in result:
        raise BadInput(
            "this vLLM result has no per-request start_times. Run a recent `vllm bench serve` with --save-detailed."
        )
    zero, latencies = min(result["start_times"]), result.get("latencies") or [None] * len(result["ttfts"])
    columns = (result[name] for name in ("start_times", "ttfts", "itls", "input_lens", "output_lens", "errors"))
    for sent, ttft, gaps, input_tokens, output_tokens, error, latency in zip(*columns, latencies, strict=True):
        row = {"sent_s": sent - zero, "phase": "measured"}
        if error or not output_tokens:
            yield row | {
                "status": _failure(str(error or "")),
                "error": str(error)[-400:],
                "ended_s": latency or 0.0,
            }
        else:  # vLLM's "TTFT" ends at the first chunk of any kind, which its own server sends with the first token
            counts = {"input_tokens": input_tokens, "output_tokens": output_tokens, "token_source": "usage"}
            yield row | _timed(ttft, gaps, latency) | counts | {"status": "ok", "first_chunk_s": ttft}


def _read(path: Path) -> tuple[str, list[Fields], Fields]:
    """The tool, its requests, and what the file says of the whole run."""
    values = json_values(path, read_text(path, MAX_BYTES))
    line, first = values[0]
    try:
        if "metadata" in first and "request_start_ns" in first["metadata"]:
            zero_ns, rows = first["metadata"]["request_start_ns"], []
            for line, record in values:  # noqa: B007  (the line is for the message below)
                rows.append(_aiperf(record, zero_ns))
            return "AIPerf", rows, {"unix_s": zero_ns / 1e9}
        if "model_id" in first or "ttfts" in first:
            if len(values) > 1:
                raise BadInput(f"{path.name}:{values[1][0]}: a second result starts here. Import one at a time.")
            return "vllm bench serve", list(_vllm(first)), first
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise BadInput(
            f"{path.name}:{line}: this record is not as that tool writes it ({type(error).__name__}: {error})."
        ) from None
    raise BadInput(
        f"{path.name}: not AIPerf's profile_export.jsonl, nor the JSON of `vllm bench serve --save-detailed`."
    )


def _started(about: Fields, path: Path, rows: list[Request]) -> float:
    """vLLM's `date` is the end of its run."""
    lasted_s = max(row.sent_s + (row.ended_s or 0) for row in rows)
    try:
        return about.get("unix_s") or time.mktime(time.strptime(about["date"], "%Y%m%d-%H%M%S")) - lasted_s
    except (LookupError, ValueError, TypeError):
        return path.stat().st_mtime


def import_run(path: Path, out: Path, name: str | None) -> folder.Manifest:
    """Writes the rows, and returns the manifest for the caller to finish the folder with."""
    origin, fields, about = _read(path)
    target = name or str(about.get("model_id") or path.stem)
    try:
        rows = [
            msgspec.convert(
                {"request": n, "point": "", "target": target, "attempt": 1, "block": 0, "repeat": 0, "worker": 0} | row,
                Request,
            )
            for n, row in enumerate(fields)
        ]
        point = _point(target, rows, about)
        study = Study.model_validate(
            {
                "name": "import",
                "families": [
                    {
                        "name": point.family,
                        "targets": [{"name": target, "url": "http://imported.invalid", "model": about.get("model_id")}],
                    }
                ],
                "scenarios": [
                    {
                        "notebook": _SCENARIO,
                        "name": _SCENARIO,
                        "written": "Concurrency",
                        "stream": point.recipe.stream,
                    }
                ],
            }
        )
    except (ValueError, msgspec.ValidationError) as error:
        raise BadInput(f"{path.name}: its values cannot be a run ({str(error).splitlines()[0]}).") from None
    folder.create(out)
    part = out / folder.part_name(point.family, point.scenario)
    part.mkdir()
    rows_journal = journal.Journal(part / "rows-0001.jsonl")
    rows_journal.append(msgspec.structs.replace(row, point=point.id) for row in rows)
    rows_journal.close()
    journal.log(part, Block(point=point, block=0, attempt=1, nonce=0, started_s=0, status="complete"))
    store.seal(part)
    plan = folder.Plan(study=study.pinned(out), points=[point], inputs={f"{_SCENARIO}.import": sha256_of(path)})
    started = _started(about, path, rows)
    return folder.Manifest(
        format=FORMAT,
        status="running",
        id=folder.new_id(),
        origin=origin,
        analysis=ANALYSIS,
        started=folder.timestamp(started),
        finished=folder.timestamp(),
        started_unix_s=started,
        plan=plan,
        plan_sha256=provenance.plan_hash(plan),
        code=provenance.code_hashes(),
    )


def _point(target: str, rows: list[Request], about: Fields) -> Point:
    """The files do not all state the load, so it is read off the requests: the most that were in flight."""
    measured = [row for row in rows if row.phase == "measured"]
    if not measured:
        raise ValueError("it holds no measured request")
    ends = [row.sent_s + (row.ended_s or 0) for row in measured]
    streams = max(1, metrics.peak_in_flight([row.sent_s for row in measured], ends))
    sizes = [
        sorted(getattr(row, name) or 0 for row in measured)[len(measured) // 2] or None
        for name in ("input_tokens", "output_tokens")
    ]
    rate = about.get("request_rate")
    begin, end = (pick(row.sent_s for row in measured) for pick in (min, max))
    busy_s = sum(min(row.ended_s or 0, end - row.sent_s) for row in measured)
    if not (isinstance(rate, int | float) and rate < float("inf")):  # a closed loop keeps its streams busy
        rate = (
            float(f"{(len(measured) - 1) / (end - begin):.3g}")
            if busy_s < 0.7 * streams * (end - begin) and len(measured) > 2 * streams
            else None
        )
    is_open = rate is not None
    setting = f"in{sizes[0]}-out{sizes[1]}-" + (f"rate{rate:g}" if is_open else f"c{streams}")
    lengths: dict[str, Any] = {"input_tokens": sizes[0], "output_tokens": sizes[1]}
    load = Open(rate, duration_s=len(measured) / rate, **lengths) if rate else Closed(streams, len(measured), **lengths)
    point = Point.of(
        Recipe({"main": load}, stream=any(row.ttft_s for row in rows)),
        id=f"imported/{_SCENARIO}/{target}/{setting}",
        family="imported",
        scenario=_SCENARIO,
        notebook=_SCENARIO,
        target=target,
        setting=setting,
        axes=lengths | {"sampling": {}, "concurrency": streams},
    )
    return msgspec.structs.replace(point, concurrency=streams)
