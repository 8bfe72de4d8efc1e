"""The article opens with the effects that were programmed, and claims none where there is none."""

import json
import random
import re
from pathlib import Path

import pytest
from five_studies import STUDIES, programmed, rows_by_schedule
from support import closed, recorded, reference, row, said, steady, study, table_of, write

import bench_core
from bench_core.report import words

pytestmark = pytest.mark.filterwarnings("error::pandas.errors.PerformanceWarning")
OPENS_WITH = {
    "gpu-grid": [
        r"FP8 (wrote faster|served more) than FP16, but not at every load\..* 3\.\d times .* 10 streams the two tied",
        r"4 GPUs served more than 1 GPU\..* 1\.[45]\d times as much",
        r"8 GPUs served less than 4 GPUs\..* 3[2-5]% less",
    ],
    "small-models": [
        r"A cached prefix cut the wait for the first token\..* (79|80)(\.\d)?% less waiting",
        r"INT4 wrote the fastest of 3\..* 2\.[45]\d? times as fast .* Second was Qwen3-.B INT8",
        r"Qwen3-4B wrote faster than Qwen3-8B\..* 2\.[01]\d? times as fast",
        r"Qwen3-8B \w+ was more accurate than Qwen3-4B \w+ at extraction",
    ],
    "single-gpu": [
        r"Qwen3-8B wrote the fastest of 3\..* (8\.[789]|9\.0)\d? times as fast",
        r"Qwen3-32B slowed over 3\d s\..* fell by 3\d%",
        r"4 streams served more than 1 stream, and each waited longer\."
        r".* 2\.5\d times as much .* 1\.[56]\d times as long",
    ],
    "providers": [
        r"Cerebras wrote the fastest of 4\..* 4\.0\d? times .* Second was Groq.* no valid result for Nebius",
        r"DeepInfra billed tokens that it did not show\..* 48 tokens .* 20 were reasoning",
        r"A cached prefix cut the wait",
    ],
    "leaderboard": [
        r"Llama 3.2 1B wrote the fastest of 19\..* 7\.[67]\d? times .* no valid result for Mixtral 8x22B",
        r"was more accurate than Llama 3.2 1B at routing",
        r"Larger models wrote more slowly\..* twice the active parameters went with (29|30)(\.\d)?% less speed",
    ],
}


def of_study(name, with_effects):
    data = programmed(name, with_effects)
    return recorded(data, rows_by_schedule(data, with_effects))


def article(runs):
    bench_core.Page(runs, "out").show("article")
    return Path("out/article.md").read_text()


@pytest.mark.parametrize("name", STUDIES)
def test_it_opens_with_the_effects_that_were_programmed_and_stays_short(name, shown):
    text = article(of_study(name, with_effects=True))
    findings = re.findall(r"(?m)^- \*\*.*", text)
    assert 3 <= len(findings) <= 5
    for pattern, found in zip(OPENS_WITH[name], findings, strict=False):
        assert re.search(pattern, found.replace("**", ""))
    assert len(text.split()) <= 1500
    assert re.match(r"# The speed .*\n\nSimulated", text)
    assert all(Path("out", figure).exists() for figure in re.findall(r"\((figures/.*?)\)", text))
    assert all(line.count("|") <= 8 for line in text.splitlines())


@pytest.mark.parametrize("name", STUDIES)
def test_with_no_effect_it_says_that_nothing_was_told_apart(name):
    text = said(of_study(name, with_effects=False), "article")
    assert "Nothing was told apart." in text
    assert not re.search("faster|fastest|sooner|soonest|more accurate|slowed|cached prefix", text)


def of_latencies(latencies, scenario=None, **keys):
    data = study([reference(name) for name in latencies], scenario or closed(repeats=3), **keys)
    return recorded(data, lambda point: steady(point, latencies[point.target]) if latencies[point.target] else [])


def test_a_leader_keeps_its_ties_and_its_missing_rivals():
    text = said(of_latencies({"a": 1, "b": 1.01, "c": 3, "d": None}), "article")
    assert re.search(r"c (served less|wrote more slowly) than a\.", text)
    assert "a was not shown to beat b. There is no valid result for d." in text
    assert "d could not be measured." in text


def test_a_leader_at_one_load_is_not_called_the_leader_of_all():
    times = {("a", 1): 1, ("b", 1): 2, ("c", 1): 4, ("a", 4): 3, ("b", 4): 2, ("c", 4): 4}
    data = study([reference(name) for name in "abc"], closed(concurrency=[1, 4], requests=16, repeats=3))
    text = said(recorded(data, lambda point: steady(point, times[point.target, point.concurrency])), "article")
    assert re.search(r"a \w+ the \w+ of 3 at 1 stream\.", text)


@pytest.mark.parametrize(("fact", "levels"), [("precision", ["FP8", "FP16"]), ("gpus", [1, 2])])
def test_a_winner_for_one_model_is_not_called_the_winner_for_all(fact, levels):
    times = {"a0": 1, "a1": 3, "b0": 2, "b1": 1}
    targets = [reference(name) | {"facts": {"model": name[0], fact: levels[int(name[1])]}} for name in times]
    data = study(targets, closed(repeats=3), varies=["model", fact])
    headings = re.findall(r"\*\*(.*?)\*\*", article(recorded(data, lambda point: steady(point, times[point.target]))))
    assert len(headings) >= 3
    assert all(heading.endswith(", but not everywhere.") for heading in headings)


def test_streams_that_only_queue_are_a_finding():
    data = study([reference("a")], closed(concurrency=[1, 4], requests=16, repeats=3))
    text = said(recorded(data, lambda point: steady(point, point.concurrency)), "article")
    assert "4 streams made each wait longer, and were not shown to serve more." in text
    assert re.search(r"a reply of a took 4\.0\d? s, against 1\.0\d? s at 1 stream: 4\.0\d? times as long", text)


def test_the_title_names_models_without_their_publisher():
    targets = [reference(f"{size} {bits}") | {"facts": {"model": f"hub/{size}"}} for size in "SL" for bits in (4, 8)]
    assert article(recorded(study(targets, closed()), lambda point: steady(point, 1))).startswith(
        "# The speed of S and L"
    )


def test_without_repeats_it_says_why_there_is_no_verdict():
    text = said(of_latencies({"a": 1, "b": 9}, closed(repeats=1)), "article")
    assert "Nothing was told apart. No comparison has an interval" in text


def test_a_claim_keeps_a_second_difference_between_its_sides():
    targets = [reference("a") | {"facts": {"gpu": "H100"}}, reference("b") | {"facts": {"gpu": "A10"}}]
    runs = recorded(study(targets, closed(repeats=3)), lambda point: steady(point, 1 if point.target == "a" else 2))
    assert "They also differ in gpu" in said(runs, "article")


def test_a_model_that_is_mostly_wrong_is_neither_praised_nor_advised():
    right = {"large": 80, "small": 20}
    scenario = {"notebook": "quality", "tasks": "routing"}
    runs = recorded(
        study([reference(name) for name in right], scenario, report={"latency_limit": "1s"}),
        lambda point: [row(n, 0.1, item=n, correct=n < right[point.target], format_ok=True) for n in range(200)],
    )
    text = said(runs, "article")
    assert "large was more accurate than small at routing. It got 40% of 200 items right, against 10%" in text
    assert "Neither is right even half of the time." in text
    assert "For routing, choose none. None is good enough." in text


@pytest.mark.parametrize(
    ("ratio", "text"),
    [
        ((1.81, 1.68, 1.93), "1.8 times as much (1.7 to 1.9)"),
        ((1.06, 1.01, 1.11), "1.06 times as much (1.01 to 1.11)"),
        ((24.4, 20.1, 29.9), "24 times as much (20 to 30)"),
        ((0.66, 0.64, 0.68), "34% less (32 to 36)"),
        ((0.9, 0.81, 0.997), "10.0% less (0.3 to 19.0)"),
    ],
)
def test_a_ratio_is_rounded_to_what_its_interval_supports(ratio, text):
    assert words.times(*ratio) == text


def test_targets_are_told_apart_at_a_set_rate_and_each_one_s_capacity_is_given():
    scenario = {"notebook": "capacity", "rate": 2, "duration": "10s", "repeats": 3, "slo": {"ttft": "1s"}}
    waits = {"a": 0.1, "b": 0.7, "c": 3}

    def rows_of(point):
        times = [(block, 100 * block + n / 2) for block in range(3) for n in range(20)]
        wait = waits[point.target]
        return [row(at, 4, ttft=wait + block / 1000, scheduled_s=at, block=block, repeat=block) for block, at in times]

    runs = recorded(study([reference(name) for name in waits], scenario), rows_of)
    text = said(runs, "article")
    assert "told apart" not in text
    assert "a began replies sooner than c. In capacity, at 2 req/s, a began a reply in 101 ms, against 3.00 s" in text
    capacities = {each["target"]: each["max_rate_rps"] for each in runs.summary["capacity"]}
    assert capacities == {"a": 2, "b": 2, "c": None}
    assert "b held at least 2. No load was shown to be within the limits for c." in text
    assert len(table_of(runs, "comparison", "comparison")) == 2


def test_of_two_runs_it_counts_the_latest_and_says_what_changed():
    old, new = (of_latencies({"a": latency}).sources[0].path for latency in (1, 3))
    manifest = json.loads((old / "manifest.json").read_text())
    write(manifest | {"started": "2020-01-01T00:00:00Z"}, old / "manifest.json")
    text = said(bench_core.load_runs(old, new), "article")
    assert re.search(r"a (served less|wrote more slowly) than in an earlier run", text)
    assert "we timed 12 replies from 1 target" in text


def test_two_figures_in_one_sentence_have_the_same_digits():
    narrow = {"ttft_p50_s": 0.1439, "ttft_p50_s_low": 0.143, "ttft_p50_s_high": 0.145}
    wide = {"ttft_p50_s": 0.1446}
    assert (words.amount(wide, "ttft_p50_s"), words.amount(wide, "ttft_p50_s", narrow)) == ("140 ms", "145 ms")


def test_a_trend_that_could_be_noise_is_given_and_not_denied():
    rng, rows, now = random.Random(3), [], 0.0
    slowness = [rng.uniform(0.7, 1.3) * (1 + 0.02 * window) for window in range(12)]
    while now < 120:
        rows.append(row(now, slowness[int(now // 10)], repeat=len(rows)))
        now += rows[-1]["latency_s"]
    text = said(recorded(study(reference(), {"notebook": "sustained", "concurrency": 1}), lambda _: rows), "article")
    assert re.search(r"ref was not shown to drift over .* Its trend, a fall of \d+%, could be noise\.", text)
