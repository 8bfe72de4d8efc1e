"""The manual's commands run, its studies are valid, and it leaves out no key or finding. Also the wheel."""

import re
import shlex
import zipfile
from pathlib import Path

import pytest
from hatchling.build import build_wheel
from support import RELAXED, ROOT, SCENARIOS, command, invoke, measure, scenario_class, write

import bench_core
from bench_core.analysis.checks import CHECKS
from bench_core.runner import orchestration
from bench_core.study import loader, model, parameters, targets

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    return [
        block for page in PAGES for block in re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)
    ]


@pytest.fixture(autouse=True)
def _checkout(_own_folder):
    Path("outputs").mkdir()
    Path("outputs/example").symlink_to(ROOT / "outputs" / "example")
    Path("tests").symlink_to(ROOT / "tests")


def test_documented_commands_run(serve, monkeypatch):
    """As written, but against a server of ours in place of the reader's."""
    server, results = serve(), []

    def start(plan, out, **options):  # other tests cover the notebooks
        plan.study.targets()[0].url, plan.study.thresholds = server.url, model.Thresholds(**RELAXED)
        results.append(measure(plan))
        return 0

    monkeypatch.setattr(orchestration, "start", start)
    for block in blocks("sh"):
        with monkeypatch.context() as inside:
            for words in map(shlex.split, block.splitlines()):
                if words[0] == "cd":
                    inside.chdir(words[1])
                elif words[0] == "benchbook":
                    assert (
                        command(*words[1:])[0] if words[1] in ("report", "import") else invoke(*words[1:]).exit_code
                    ) == 0, words
    assert len(results) == 3
    assert all(point["requests_ok"] for runs in results for point in runs.entries)


def test_documented_python_runs():
    for block in blocks("python"):
        exec(block, {})
    assert "| Model " in Path("post/tables/speed.md").read_text()
    assert Path("post/figures/wait.svg").exists()


def test_documented_studies_are_valid():
    assert [invoke("plan", write(block)).exit_code for block in blocks("yaml")] == [0] * 7
    assert loader.load_study("study.yaml").study.targets()[1].command[-2:] == ["--quantization", "fp8_per_tensor"]


def test_every_key_finding_and_link_is_there():
    manual = "".join(page.read_text() for page in PAGES)
    models = [
        *map(scenario_class, SCENARIOS),
        parameters.Limits,
        parameters.TrafficClass,
        parameters.Pictures,
        model.Demand,
        targets.Target,
        targets.LlamaSettings,
        targets.Reference,
        targets.Price,
        model.ReportSettings,
        model.Thresholds,
    ]
    keys = {name for kind in models for name in kind.model_fields} - {"source", "parameters"}
    assert [name for name in {*keys, *CHECKS} if not re.search(rf"`{name}(`|: )", manual)] == []
    assert [name for name in bench_core.__all__ if not re.search(rf"`(bc\.)?{name}\b", manual)] == []
    links = [page.parent / link for page in PAGES for link in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text())]
    assert [link for link in links if not link.exists()] == []


def test_the_wheel_holds_the_notebooks_and_params_and_nothing_stray(monkeypatch, tmp_path):
    monkeypatch.chdir(ROOT)
    names = set(zipfile.ZipFile(tmp_path / build_wheel(str(tmp_path))).namelist())
    shipped = [*ROOT.glob("notebooks/*.ipynb"), *ROOT.glob("params/*/*.yaml")]
    assert {name for name in names if "/bundled/" in name} == {
        f"bench_core/bundled/{path.relative_to(ROOT)}" for path in shipped
    }
    assert {f"bench_core/report/page.{kind}" for kind in ("html.j2", "css", "js")} <= names
    assert all(name.startswith(("bench_core/", "benchbook-")) for name in names)
