"""The article opens with the effects that were programmed, and claims none where there is none."""

from pathlib import Path

from support import closed, recorded, reference, row, said, steady, study

import bench_core

LOADS = closed(concurrency=[1, 16], requests={1: 4, 16: 32}, repeats=3)


def grid(latency):
    target = reference("{precision} x{gpus}") | {"matrix": {"precision": ["FP16", "FP8"], "gpus": [1, 2]}}
    report = {"use_cases": [{"name": "chat", "concurrency": 16, "latency": "0.8s"}]}
    data = study(target, LOADS, varies=["precision", "gpus"], report=report)
    return recorded(data, lambda point: steady(point, latency(point.target, point.concurrency)))


def test_it_opens_with_the_largest_effect_and_stays_short(shown):
    runs = grid(lambda name, streams: (0.5 if "FP8" in name and streams == 16 else 1) * (1.25 if "x2" in name else 1))
    bench_core.Page(runs, "out").show("article")
    text = Path("out/article.md").read_text()
    first, second = text.partition("## What we found\n\n")[2].splitlines()[:2]
    assert first.startswith("- FP8 had higher throughput than FP16 at 16 streams. At 16 streams, FP8 x")
    assert "a factor of 2.0 (2.0 to 2.0)" in first
    assert second.startswith("- 2 GPUs had lower throughput than 1 GPU")
    assert text.startswith("# The speed of 4 deployments\n\nSimulated")
    assert "| chat " in text
    assert len(text.split()) < 1500
    assert Path("out/figures/article-1.png").exists()
    assert not Path("out/draft.md").exists()


def test_with_no_effect_it_says_that_nothing_was_told_apart():
    text = said(grid(lambda name, streams: 1), "article")
    assert "Nothing was told apart" in text
    assert "FP8 had" not in text


def test_a_leader_keeps_its_ties_and_its_missing_rivals(shown):
    times = {"a": 1, "b": 1.01, "c": 3, "d": None}
    data = study([reference(name) for name in times], closed(repeats=3))
    runs = recorded(data, lambda point: steady(point, times[point.target]) if times[point.target] else [])
    bench_core.Page(runs, "out").show("article")
    text = Path("out/article.md").read_text()
    assert "a had higher throughput than c" in text
    assert "Not told apart from a: b." in text
    assert "1 of the settings could not be measured (d)." in text


def test_a_model_that_is_mostly_wrong_is_not_praised():
    right = {"large": 80, "small": 20}
    runs = recorded(
        study([reference(name) for name in right], {"notebook": "quality", "tasks": "routing"}),
        lambda point: [row(n, 0.1, item=n, correct=n < right[point.target], format_ok=True) for n in range(200)],
    )
    assert "large was more accurate than small at routing. It got 40% of 200 items right against 10%" in said(
        runs, "article"
    )
    assert "Neither is right even half of the time." in said(runs, "article")
