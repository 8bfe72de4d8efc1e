"""Both promises to users, held against what the first release wrote."""

import csv
import io
import json
import re
import shutil
import tarfile
from pathlib import Path

import pytest
from support import DATA, command, invoke, reference, run_cells, said, write

import bench_core
from bench_core.report import writers
from bench_core.report.page import every_section
from bench_core.tools.verify import verify

SECTIONS = (
    "status headline results validity details comparison ranking factors size streams gpus ceiling cost use_cases "
    "sustained resources capacity prefix_cache reasoning quality targets methods notebooks glossary"
)
# What a later analysis has corrected: intervals, and the verdicts that rest on them or on newer checks.
REVISED = re.compile(r"Caption|Also differs|Verdict|Because|.* (±|low|high|rank|interval)|.*Ratio.*|.* ratio")
OF_VERDICTS = ("comparison", "decision", "findings", "sustained-against-short")
REPORTS = {"seven": ["seven"], "both": ["seven", "again"]}


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format-1")
    for archive in (DATA / "format-1").iterdir():
        with tarfile.open(archive) as packed:
            packed.extractall(folder, filter="data")
    return folder


def columns(text):
    return {header: cells for header, *cells in zip(*csv.reader(io.StringIO(text)), strict=True)}


@pytest.mark.parametrize("name", ["seven", "again", "example"])
def test_its_runs_verify(old, name):
    assert verify(old / name)[0] == []


def test_its_example_of_real_models_opens_whole(old):
    runs = bench_core.load_runs(old / "example")
    assert len(runs.points) == 11
    assert set(runs.requests.query("scenario == 'rounds' and phase == 'measured'").output_tokens) == {32}
    assert len(runs.telemetry) > 0


def test_its_example_gets_an_article_that_advises_no_model_that_fails_and_speaks_of_no_hour(old):
    text = said(bench_core.load_runs(old / "example"), "article")
    assert "For routing, choose none. None is good enough." in text
    assert "hour" not in text
    assert text.count("At every point, the engine") == 1


def test_a_changed_figure_in_one_of_its_runs_is_still_a_fault(old):
    summary = json.loads((shutil.copytree(old / "again", Path("run")) / "summary.json").read_text())
    summary["points"][0] |= {"ttft_p50_s": 0.001, "verdict": "invalid"}
    write(summary, "run/summary.json")
    faults = " ".join(verify(Path("run"))[0])
    assert ".ttft_p50_s: is 0.001" in faults
    assert ".verdict: is invalid" in faults


@pytest.mark.parametrize("report", REPORTS)
def test_its_runs_give_the_same_figures_and_tables(old, report):
    runs = bench_core.load_runs(*(old / name for name in REPORTS[report]))
    stored = json.loads((old / report / "summary.json").read_text())
    for before, now in zip(stored["points"], runs.entries, strict=True):
        numbers = {
            key: value
            for key, value in before.items()
            if isinstance(value, int | float) and not key.endswith(("_low", "_high"))
        }
        assert {key: now[key] for key in numbers} == pytest.approx(numbers)
    tables = every_section(runs).tables
    for path in (old / report / "tables").glob("*.csv"):
        before, now = columns(path.read_text()), columns(writers.csv_text(tables[path.stem]))
        for header in (header for header in before if not REVISED.fullmatch(header) and path.stem not in OF_VERDICTS):
            assert now[header] == before[header], path.name


def test_every_released_section_shows_and_draws_the_same_figures(old, shown):
    bench_core.Page(bench_core.load_runs(old / "seven"), "out").show(*SECTIONS.split())
    released = {path.name for path in (old / "seven" / "figures").iterdir()}
    assert released - {path.name for path in Path("out/figures").iterdir()} == {
        f"{name}.{kind}" for name in ("latency", "throughput-vs-speed") for kind in ("png", "svg")
    }  # those two were cells of its report notebook


@pytest.mark.parametrize(
    "name", ["rounds", "concurrency", "sustained", "capacity", "prefix_cache", "reasoning", "quality"]
)
def test_its_notebooks_analyse_its_run(old, name, shown, monkeypatch):
    shutil.copytree(old / "notebooks", "notebooks")
    run_cells(f"notebooks/{name}.ipynb", run=str(old / "seven"))
    assert "<table" in str(shown)
    assert "image/png" in str(shown)


def test_its_notebooks_in_a_workspace_run_a_study(old):
    shutil.copytree(old / "notebooks", "notebooks")
    scenario = {"notebook": "sustained", "duration": "1s", "output_tokens": 8}
    write({"families": [{"name": "f", "targets": [reference()]}], "scenarios": [scenario]})
    assert command("run", "study.yaml", "--out", "run")[0] in (0, 3)
    assert Path("run/tables/sustained.md").exists()
    assert Path("run/f-sustained/figures/responses.svg").exists()
    assert invoke("verify", "run").exit_code == 0


def test_its_study_plans_the_same_points(old):
    planned = invoke("plan", old / "seven.yaml").output
    pinned = json.loads((old / "seven" / "manifest.json").read_text())["plan"]["points"]
    assert [point["id"] for point in pinned if f"  {point['id']}  " not in planned] == []
