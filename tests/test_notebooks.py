"""The notebooks, under the command and under plain papermill."""

import ast
import json
import re
import shutil
import sys
from pathlib import Path

import pytest
from support import (
    ROOT,
    closed,
    command,
    everything_in,
    invoke,
    left_behind,
    measure,
    recorded,
    reference,
    steady,
    study,
    write,
)

import bench_core
from bench_core.errors import BadInput
from bench_core.record import folder

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
SMALL = {"output_tokens": 8, "requests": 2, "repeats": 2}


def code_of(path):
    return ["".join(cell["source"]) for cell in json.loads(path.read_text())["cells"] if cell["cell_type"] == "code"]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_short_clean_and_has_literal_parameters(path):
    cells = [cell for cell in json.loads(path.read_text())["cells"] if cell["cell_type"] == "code"]
    code = "\n".join("".join(cell["source"]) for cell in cells)
    assert (len(code.splitlines()) <= 80, "def " in code, any(cell["outputs"] for cell in cells)) == (
        True,
        False,
        False,
    )
    assert cells[0]["metadata"]["tags"] == ["parameters"]
    parameters = {
        node.targets[0].id: ast.literal_eval(node.value) for node in ast.parse("".join(cells[0]["source"])).body
    }
    assert path.stem == "report" or "smollm2/" in repr(bench_core.plan(path.stem, parameters))


def test_case_39_a_study_runs_end_to_end_and_the_folder_stands_alone(monkeypatch):
    spec = Path("jupyter/kernels/python3")  # a kernel of the user's, and a backend, that must not win
    spec.mkdir(parents=True)
    write(
        {"argv": ["false", "{connection_file}"], "display_name": "Theirs", "language": "python"}, spec / "kernel.json"
    )
    monkeypatch.setenv("JUPYTER_PATH", str(Path("jupyter").absolute()))
    monkeypatch.setenv("MPLBACKEND", "Agg")
    data = study(reference(), closed(**SMALL), {"notebook": "quality", "tasks": "code", "items": 2})
    status, output = command("run", write(data), "--out", "{run} 1")
    assert (status, left_behind()) == (0, []), output
    run = Path(shutil.move("{run} 1", "elsewhere"))
    pages = list(run.rglob("*.html"))
    for page in (page for page in pages if page.parent.name != "tables"):
        html = page.read_text()
        assert "<table" in html and re.search(r'<img alt="\w[^>]* src="data:image/png', html), page
        assert not re.search(
            r'<script|<link|src="(?!data:)|@import|url\(|Warning', re.sub(r"base64,[^\"]*", "", html)
        ), page
        assert all((page.parent / link).exists() for link in re.findall(r'href="([^#"]+)"', html))
    assert (run / "index.html").read_text().count('/notebook.html"') == 2
    assert not any(place.encode() in everything_in(run) for place in (str(Path.cwd()), sys.prefix, str(ROOT)))
    assert (invoke("verify", run).exit_code, sorted(path.name for path in run.rglob(".*"))) == (0, [])


@pytest.mark.parametrize(
    ("notebook", "keys", "table"),
    [
        ("sustained", {"duration": "0.5s", "output_tokens": 8}, "Duration"),
        ("prefix_cache", SMALL, "Cached"),
        ("reasoning", SMALL, "Billed"),
        ("capacity", {"rate": [20, 40], "duration": "0.2s", "slo": {"ttft": "9s"}}, "Goodput"),
    ],
)
def test_the_other_notebooks_measure_and_show_their_results(notebook, keys, table, monkeypatch):
    """Their cells run in this process, which spares a kernel each."""
    shown, names = [], {}
    monkeypatch.setattr("bench_core.report.page.display", lambda data, **_: shown.append(data))
    parameters, *rest = code_of(ROOT / "notebooks" / f"{notebook}.ipynb")
    exec(parameters, names)
    names |= keys | {"family": write({"targets": [reference(reasoning_tokens=2)]}, "mine.yaml")}
    exec("\n".join(rest), names)
    assert all(point["requests_ok"] for point in names["runs"].entries)
    assert (table in str(shown), "image/png" in str(shown)) == (True, True)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_after_a_bad_parameter_no_earlier_run_is_left_to_show(path):
    cells = code_of(path)
    names = {"runs": "earlier", "page": "earlier"}
    exec(cells[0], names)
    names["run"] = "nowhere"
    with pytest.raises(BadInput):
        exec(cells[1], names)
    assert (names.get("plan"), names["runs"], names["page"]) == (None, None, None)


def test_plain_papermill_measures_and_given_a_run_only_analyses(serve):
    server = serve()
    write({"targets": [{"name": "mine", "url": server.url}]}, "mine.yaml")
    papermill = {"program": ("-m", "papermill", ROOT / "notebooks" / "rounds.ipynb", "out.ipynb")}
    assert command("-p", "family", "mine.yaml", "-p", "concurrency", "[1, 2]", "-p", "rounds", "2", **papermill)[0] == 0
    (run,) = Path("outputs/mine").iterdir()
    assert (len(server.calls), invoke("verify", run).exit_code) == (9, 0)
    assert command("-p", "run", run, **papermill)[0] == 0
    assert (
        len(server.calls),
        "Speed of each point" in Path("out.ipynb").read_text(),
        invoke("verify", run).exit_code,
    ) == (9, True, 0)


@pytest.mark.parametrize(
    "history",
    [["# Parameters: edit\nconcurrency = 1", "# Parameters\nconcurency = 8"], ["# Parameters: edit\nconcurency = 8"]],
)
def test_a_mistyped_parameter_is_refused_in_the_notebook(history):
    with pytest.raises(BadInput, match="did you mean 'concurrency'"):
        bench_core.plan("rounds", {"family": "simulated", "In": history})


def test_quick_with_a_refused_key_says_one_thing_and_leaks_nothing(serve, monkeypatch):
    monkeypatch.setenv("MY_KEY", "hush-0123456789")
    server = serve(lambda call: call.answer(401, {"error": call.headers["Authorization"]}), everything=True)
    status, output = command("quick", server.url.removeprefix("http://"), "--api-key-env", "MY_KEY", "--out", "run")
    assert (status, output.count("MY_KEY"), b"hush-0123456789" in everything_in("run") + output.encode()) == (
        1,
        1,
        False,
    )
    assert invoke("plan", "run/study.yaml").exit_code == 0


def test_a_notebook_of_one_s_own_and_measuring_again_from_a_run(serve):
    notebook = json.loads((ROOT / "notebooks" / "rounds.ipynb").read_text())
    notebook["cells"] = notebook["cells"][:4]
    notebook["cells"][1]["source"].append('\ngreeting = "hi"')
    notebook["cells"][3]["source"].append("\nprint(greeting)")
    server = serve()
    scenario = {"notebook": write(notebook, "mine.ipynb"), "greeting": "howdy", "concurrency": 1, "rounds": 1}
    measure(study(server.url, scenario), "first")
    refused = invoke("run", "--from", "first", input="n\n")
    assert (refused.exit_code, "execute the notebook" in refused.output, len(server.calls)) == (2, True, 2)
    assert command("run", "--from", "first", "--yes", "--out", "again")[0] == 0
    assert (len(set(server.prompts)), "<pre>howdy" in Path("again/f-mine/notebook.html").read_text()) == (4, True)


def test_report_executes_nothing_from_a_run_and_changes_nothing_in_it():
    recorded(study([reference("a"), reference("b")], closed(repeats=2)), lambda point: steady(point, 1), out="run")
    invoke("init", "run")
    trap = f"open({str(Path('ran').absolute())!r}, 'w')"
    notebook = json.loads(Path("run/notebooks/report.ipynb").read_text())
    notebook["cells"][2]["source"] = trap
    for name, text in [("notebooks/report.ipynb", notebook), ("report.ipynb", notebook), ("seaborn.py", trap)]:
        write(text, f"run/{name}")
    before = folder.hash_files(Path("run"))
    status, _ = command(
        "report", ".", "--set", "report.baseline=b", "--out", "../new", cwd="run", program=("-P", "-m", "bench_core")
    )
    assert (status, Path("ran").exists(), folder.hash_files(Path("run"))) == (0, False, before)
    assert "Each target against b" in Path("new/index.html").read_text()
