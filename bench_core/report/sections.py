"""Finds the cells tagged section:NAME, and the part of the runs that each notebook is to analyse."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bench_core.analysis.loading import Run
from bench_core.analysis.runs import Runs
from bench_core.study import notebook_file, trusted, workspace
from bench_core.study.notebook_file import Notebook


@dataclass
class Analysis:
    """One notebook's cells for one section."""

    notebook: Notebook
    values: dict[str, Any] = field(default_factory=dict)  # of its parameters, as the study set them
    parts: set[tuple[str, str]] | None = None  # None for all the runs


class Sections:
    def __init__(self, runs: Runs, only_shipped: bool = False) -> None:
        self._runs, self._only_shipped = runs, only_shipped
        self._read: dict[Path, Notebook] = {}

    def _notebooks(self, own: Path | None, usual: str) -> list[Notebook]:
        """The user's first. Ours stands in for any section that it lacks, as an older copy lacks them all."""
        paths = dict.fromkeys(filter(None, [None if self._only_shipped else own, trusted.shipped(usual)]))
        for path in paths.keys() - self._read.keys():
            self._read[path] = notebook_file.read(path)
        return [self._read[path] for path in paths]

    def _of_report(self) -> list[Notebook]:
        report = self._notebooks(trusted.report_notebook(self._runs.sources[0].study), "report")
        return [*report, *self._notebooks(trusted.by_name("history"), "history")]

    def _of_parts(self) -> Iterator[tuple[Run, str, str, list[Notebook]]]:
        for run in self._runs.sources:
            for part, scenario in {
                point.part: point.scenario for point in run.points if point.part in run.parts
            }.items():
                own = trusted.scenario_notebook(run.study, scenario)
                yield run, part, scenario, self._notebooks(own, run.study.scenario(scenario).notebook)

    def of_scenarios(self) -> list[str]:
        notebooks = (notebook for *_, notebooks in self._of_parts() for notebook in notebooks)
        return list(dict.fromkeys(name for notebook in notebooks for name in notebook.sections))

    def of_report(self) -> list[str]:
        return list(dict.fromkeys(name for notebook in self._of_report() for name in notebook.sections))

    def known(self) -> set[str]:
        ours = (notebook_file.read(path) for path in workspace.SHIPPED.glob("notebooks/*.ipynb"))
        return {*self.of_scenarios(), *self.of_report(), *(name for notebook in ours for name in notebook.sections)}

    def find(self, name: str) -> list[Analysis]:
        """Scenarios whose cells and own parameters are the same are analysed together."""
        found: dict[str, Analysis] = {}
        for run, part, scenario, notebooks in self._of_parts():
            if notebook := next((notebook for notebook in notebooks if notebook.section(name)), None):
                settings = run.study.scenario(scenario)
                values = settings.model_dump(mode="json", context={"folder": run.path.resolve()}) | settings.parameters
                same = json.dumps([[cell.source for cell in notebook.section(name)], settings.parameters])
                analysis = found.setdefault(same, Analysis(notebook, values, set()))
                analysis.parts = {*(analysis.parts or ()), (run.manifest.id, part)}
        report = [Analysis(notebook) for notebook in self._of_report() if notebook.section(name)]
        return list(found.values()) or report[:1]

    def lacking(self) -> Iterator[Path]:
        """The folders of the parts whose notebook this machine does not have, as the author ran it."""
        for run, part, scenario, notebooks in self._of_parts():
            if run.manifest.plan.inputs.get(f"{scenario}.notebook") not in [book.fingerprint for book in notebooks]:
                yield run.path / part
