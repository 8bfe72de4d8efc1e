"""Known answers, from rows whose times are given."""

import heapq
import random

import pytest
from support import closed, codes, only, recorded, reference, row, steady, study

from bench_core.analysis import statistics

TARGET = reference()


def point_of(scenario, rows, target=TARGET, **more):
    return only(recorded(study(target, scenario), lambda _: rows, **more))


def test_chunk_gaps_are_not_token_gaps():
    point = point_of(closed(), [row(0, 0.5, 41, ttft=0.1, chunks_us=list(range(100_000, 500_001, 40_000)))])
    assert (point["chunk_gap_p50_s"], point["tpot_p50_s"]) == pytest.approx((0.04, 0.01))


@pytest.mark.parametrize(("apart", "is_biased"), [(0.015, True), (0.155 / 4, False)])
def test_a_short_window_over_streams_in_step_is_cut_to_whole_cycles(apart, is_biased):
    rows = [
        row(100 * block + n % 4 * apart + n // 4 * each, each, ttft=0.11, block=block, repeat=block, phase=phase)
        | {"chunks_us": list(range(110_000, 155_000, 6_400))}
        for block, each in enumerate([0.155, 0.1551, 0.1552])
        for n, phase in enumerate(["warmup"] * 4 + ["measured"] * 12)
    ]
    point = point_of(closed(concurrency=4, warmup=1, requests=12, repeats=3), rows)
    assert point["throughput_tok_s"] == pytest.approx(4 * 8 / 0.155, rel=0.02)
    assert ("short_window" in codes(point)) == is_biased


def test_findings_for_figures_that_cannot_be_had():
    whole = point_of(closed(), [row(0, 0.5, 100, ttft=0.5)])
    assert whole["tpot_p50_s"] is None
    assert whole["end_to_end_tok_s"] == 200
    assert codes(whole)["single_chunk"] == "caveat"
    hidden = point_of(closed(), [row(0, 1.09, 500, ttft=0.9, hidden_tokens=480, reasoning_tokens=480)])
    assert hidden["tpot_p50_s"] == pytest.approx(0.01)
    assert hidden["output_tokens_total"] == 500
    assert codes(hidden)["hidden_reasoning"] == "caveat"


def test_empty_streams_stay_out_of_the_median():
    rows = [
        row(n, 0.2, ttft=0.1) if n < 4 else {"sent_s": n, "ended_s": 0.001, "status": "empty", "error": "none"}
        for n in range(10)
    ]
    point = point_of(closed(), rows)
    assert point["ttft_p50_s"] == 0.1
    assert point["requests_ok"] == 4
    assert point["requests_failed"] == 6
    assert point["findings"][0]["message"].startswith("60.0% of requests failed")


def test_a_failure_is_a_miss():
    rows = [row(n, 0.1, scheduled_s=n, status="ok" if n < 90 else "http_error") for n in range(100)]
    point = point_of({"notebook": "capacity", "rate": 1, "duration": "100s", "slo": {"latency": "200ms"}}, rows)
    assert point["attainment"] == 0.9
    assert point["limits_met"] is False
    assert point["goodput_rps"] == 0.9
    assert codes(point)["errors"] == "caveat"


def test_overlap_counts_once():
    point = point_of(
        {"notebook": "rounds", "concurrency": 2}, [row(0, 4, 256), row(1, 4, 256), row(8, 2, 256, repeat=1)]
    )
    assert point["throughput_tok_s"] == point["active_throughput_tok_s"] == pytest.approx(768 / 7)


@pytest.mark.parametrize(("stall_s", "wall"), [(0, 40.9), (3600, 32.7)])
def test_a_stall_counts_on_the_wall(stall_s, wall):
    each = 240.3 * 60 / 576
    rows = [row(n * each + stall_s * (n >= 300), each, 256, repeat=n) for n in range(576) for _ in range(4)]
    point = point_of({"notebook": "sustained", "duration": "4h"}, rows)
    assert point["requests_ok"] == 2304
    assert point["rounds"] == 576
    assert point["throughput_basis"] == "wall"
    assert point["drift_verdict"] == ("stalled" if stall_s else "steady")
    assert round(point["throughput_tok_s"], 1) == wall
    assert round(point["active_throughput_tok_s"], 1) == 40.9


@pytest.mark.parametrize(
    ("count", "shown"), [(199, [False, False]), (200, [True, False]), (499, [True, False]), (500, [True, True])]
)
def test_a_tail_needs_enough_responses(count, shown):
    point = point_of(closed(), [row(n, 1) for n in range(count)])
    assert [point[key] is not None for key in ("ttft_p95_s", "ttft_p99_s")] == shown


@pytest.mark.parametrize(
    ("price", "cost"),
    [
        ({"per_gpu_hour": 2}, 0.2072),
        ({"per_hour": 8}, 0.2072),
        ({"input_per_mtok": 1, "output_per_mtok": 2}, 2.0119),
        (None, None),
    ],
)
def test_cost_per_million_tokens(price, cost):
    point = point_of(
        {"notebook": "rounds", "concurrency": 1}, [row(0, 1, 10_724)], TARGET | {"price": price, "facts": {"gpus": 4}}
    )
    assert (point["cost_per_mtok"] and round(point["cost_per_mtok"], 4)) == cost


@pytest.mark.parametrize("counter", [False, True])
def test_energy_is_that_of_the_measured_window(counter):
    def joules(t):
        return 100 * t + 200 * min(max(t - 20, 0), 10)

    samples = [
        {
            "time_s": t,
            "source": "nvml",
            "device": "0",
            "power_w": 300 if 20 <= t <= 30 else 100,
            "energy_j": joules(t) if counter else None,
        }
        for t in range(50)
    ]
    point = point_of(closed(), [row(20, 10, 1000)], samples=samples, engine={"idle_power_w": 100})
    assert (
        point["energy_per_token_j"],
        point["energy_per_token_above_idle_j"],
        point["power_mean_w"],
    ) == pytest.approx((3, 2, 300))
    assert point_of(closed(), [row(20, 10, 1000)]).get("energy_per_token_j") is None


@pytest.mark.parametrize("jitter", [0, 0.1])
@pytest.mark.parametrize("per_chunk", [1, 4])
def test_steady_throughput_counts_warm_up_tokens(per_chunk, jitter):
    rng, rows = random.Random(40), []
    slots, streams = [n * 1e-5 for n in range(4)], [n * 1e-5 for n in range(16)]
    for number in range(80):
        sent, service = heapq.heappop(streams), 0.15 * rng.uniform(1 - jitter, 1 + jitter)
        begun = max(sent, heapq.heappop(slots))
        chunks = [begun - sent + service * n / 8 for n in range(per_chunk, 9, per_chunk)]
        heapq.heappush(slots, begun + service)
        heapq.heappush(streams, begun + service + 1e-6)
        rows.append(
            row(
                sent,
                chunks[-1],
                8,
                chunks[0],
                chunks_us=[round(t * 1e6) for t in chunks],
                phase="warmup" if number < 16 else "measured",
            )
        )
    point = point_of(closed(concurrency=16, warmup=16, requests=64), rows)
    assert point["throughput_basis"] == "steady"
    assert point["throughput_tok_s"] == pytest.approx(213.3, rel=0.02)
    assert point["verdict"] == "valid"


def test_intervals_come_from_repeats():
    one, three = (
        only(recorded(study(TARGET, closed(repeats=n)), lambda point: steady(point, 1, [1, 1.1, 1.2]))) for n in (1, 3)
    )
    assert one["latency_p50_s_low"] is one["throughput_tok_s_low"] is None
    assert three["latency_p50_s_high"] == pytest.approx(1.1 * statistics.t_factor([1, 1.1, 1.2]))
    assert three["throughput_tok_s"] == pytest.approx(8 / 1.1)


@pytest.mark.parametrize("shape", ["steady", "ramp", "step"])
def test_a_server_that_slows_by_a_tenth_is_caught(shape):
    rng, rows, now = random.Random(1), [], 0.0
    while now < 3600:
        each = (
            5
            * rng.gauss(1, 0.03)
            * {"steady": 1, "ramp": 1 + 0.1 * now / 3600, "step": 1.1 if now > 2000 else 1}[shape]
        )
        rows.append(row(now, each, repeat=len(rows)))
        now += each
    point = point_of({"notebook": "sustained", "concurrency": 1}, rows)
    assert (point["drift_verdict"], "drift" in codes(point)) == (
        ("steady", False) if shape == "steady" else ("slowing", True)
    )
    assert point.get("step_at_s") == (pytest.approx(2000, abs=60) if shape == "step" else None)
    if shape == "ramp":
        assert point["drift_per_hour"] == pytest.approx(-0.09, abs=0.015)


@pytest.mark.parametrize("status", ["unfinished", "empty"])
def test_streams_cut_after_or_before_their_first_token_name_the_likely_cause(status):
    rows = [row(0, 1), *({"sent_s": n, "ended_s": 0.1, "status": status, "error": "cut"} for n in range(3))]
    found = only(recorded(study(reference(), closed()), lambda _: rows))["findings"]
    assert "--interrupt_requests false" in next(item["message"] for item in found if item["code"] == "errors")


def test_a_repeat_that_was_stopped_early_does_not_change_the_basis():
    def rows_of(point):
        return [item for item in steady(point, 1, [1, 1, 1]) if item["block"] < 2 or item["sent_s"] < 2001]

    runs = recorded(study(TARGET, closed(concurrency=4, requests=16, repeats=3)), rows_of, stopped_in=2)
    assert only(runs)["throughput_basis"] == "steady"
    assert only(runs)["throughput_tok_s"] == pytest.approx(32)


def test_answers_that_the_limit_cut_are_a_finding():
    rows = [row(n, 1, item=n, correct=False, format_ok=False, finish_reason="length") for n in range(5)]
    assert codes(point_of({"notebook": "quality", "tasks": "code", "items": 5}, rows))["answers_cut"] == "caveat"
