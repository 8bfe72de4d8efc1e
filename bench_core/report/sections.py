"""Finds the cells tagged section:NAME, and the part of the runs that each notebook is to analyse."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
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

    @cached_property
    def _of_report(self) -> list[Notebook]:
        return list(map(notebook_file.read, trusted.report_notebooks(self._runs.sources[0].study, self._only_shipped)))

    @cached_property
    def _of_parts(self) -> list[tuple[Run, str, str, Notebook | None]]:
        found = []
        for run in self._runs.sources:
            for part, scenario in {
                point.part: point.scenario for point in run.points if point.part in run.parts
            }.items():
                path = trusted.scenario_notebook(run.study, scenario, self._only_shipped)
                found.append((run, part, scenario, notebook_file.read(path) if path else None))
        return found

    def of_scenarios(self) -> list[str]:
        return list(dict.fromkeys(name for *_, notebook in self._of_parts if notebook for name in notebook.sections))

    def of_report(self) -> list[str]:
        return list(dict.fromkeys(name for notebook in self._of_report for name in notebook.sections))

    def with_claims(self) -> list[str]:
        """A section claims by itself, or through a function of a cell that does."""
        cells = [cell for notebook in self._of_report for cell in notebook.cells if cell.is_code]
        calls = ["page.claim(", "page.compare("]
        sources = [cell.source for cell in cells if any(call in cell.source for call in calls)]
        calls += [f"{name}(" for source in sources for name in re.findall(r"^def (\w+)", source, re.M)]
        claiming = (name for cell in cells if any(call in cell.source for call in calls) for name in cell.sections)
        return list(dict.fromkeys([*claiming, *self.of_scenarios()]))

    def known(self) -> set[str]:
        ours = (notebook_file.read(path) for path in workspace.SHIPPED.glob("notebooks/*.ipynb"))
        return {*self.of_scenarios(), *self.of_report(), *(name for notebook in ours for name in notebook.sections)}

    def find(self, name: str) -> list[Analysis]:
        """Scenarios whose cells and own parameters are the same are analysed together."""
        found: dict[str, Analysis] = {}
        for run, part, scenario, notebook in self._of_parts:
            if notebook and notebook.section(name):
                settings = run.study.scenario(scenario)
                same = json.dumps([[cell.source for cell in notebook.section(name)], settings.parameters])
                analysis = found.setdefault(same, Analysis(notebook, settings.values(run.path.resolve()), set()))
                analysis.parts = {*(analysis.parts or ()), (run.manifest.id, part)}
        report = [Analysis(notebook) for notebook in self._of_report if notebook.section(name)]
        return list(found.values()) or report[:1]

    def lacking(self) -> Iterator[Path]:
        """The folders of the parts whose own notebook this machine does not have, as the author ran it."""
        for run, part, scenario, notebook in self._of_parts:
            pinned = run.manifest.plan.inputs.get(f"{scenario}.notebook")
            if notebook is None or (pinned and pinned != notebook.fingerprint and not trusted.is_released(pinned)):
                yield run.path / part
