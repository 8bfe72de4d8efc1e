"""Whether the tables in a folder, and in its pages, are those that the rows give."""

import dataclasses
import re
from collections.abc import Collection
from html import unescape
from pathlib import Path

from bench_core.analysis.runs import Runs
from bench_core.report import writers
from bench_core.report.document import POINTS, for_page
from bench_core.report.output import ARTICLE, ARTICLE_SECTION, DRAFT
from bench_core.report.page import RECORD_TABLES, every_section
from bench_core.report.point_pages import points_page
from bench_core.report.table import Table

_MARKDOWN_RULE = r"(?m)^(?=.*\|)(?=.*-)[ |:-]+$"  # the line under a table's header


def _read(path: Path) -> str:
    return path.read_bytes().decode(errors="replace").replace("\r\n", "\n")


def _bare(text: str) -> str:
    """Rendering a page rewrites its entities and blanks, and a link depends on where the folder lay."""
    return "".join(unescape(re.sub(r'href="[^"#]*', "", text)).split())


def _changed_files(folder: Path, place: str, tables: list[Table], files: Collection[str]) -> list[str]:
    stored = [name for name in files if name.startswith(f"{place}tables/") and not name.endswith(".xlsx")]
    texts = {f"{place}tables/{t.name}.{kind}": text for t in tables for kind, text in writers.texts(t).items()}
    return [name for name in stored if _read(folder / name) != texts.get(name, "").replace("\r\n", "\n")]


def is_of_the_record(place: str) -> bool:
    """Whether a place that `changed_in_report` names is a table that no notebook's code makes."""
    return place == POINTS or any(place.startswith(f"tables/{name}.") or f"({name})" in place for name in RECORD_TABLES)


def changed_in_parts(runs: Runs, files: Collection[str]) -> list[str]:
    """Of each scenario's own tables, as its notebook saw the run."""
    (whole,), places = runs.sources, []
    for name, part in whole.parts.items():
        if any(file.startswith(f"{name}/tables/") for file in files):
            points = [point for point in whole.points if point.part == name]
            alone = dataclasses.replace(whole, parts={name: part}, points=points, is_whole=False)
            tables = list(every_section(Runs([alone], runs.settings)).tables.values())
            places += _changed_files(whole.path, f"{name}/", tables, files)
    return places


def changed_in_report(folder: Path, runs: Runs, files: Collection[str]) -> list[str]:
    """Of the report's tables: in their own files, in the article, in the draft and in the pages."""
    tables = list(every_section(runs).tables.values())
    places = _changed_files(folder, "", tables, files)
    every = [table for table in tables if f"tables/{table.name}.md" in files]
    in_article = [table for table in every if table.name.startswith(f"{ARTICLE_SECTION}-")]
    for name, shown, write, mark in (
        (DRAFT, [table for table in every if table not in in_article], writers.markdown, _MARKDOWN_RULE),
        (ARTICLE, in_article, writers.markdown, _MARKDOWN_RULE),
        ("index.html", every, lambda table: for_page(writers.html(writers.shortened(table)), POINTS), "(?i)<table"),
    ):
        if name in files:
            page = _bare(text := _read(folder / name))
            places += [f"{name} ({table.name})" for table in shown if _bare(write(table)) not in page]
            places += [f"{name} (a further table)"] * (len(re.findall(mark, text)) > len(shown))
    if POINTS in files and _bare(_read(folder / POINTS)) != _bare(points_page(runs, folder).decode()):
        places.append(POINTS)
    return places
