"""One figure style: panels of at most eight targets, units on the axes, our own intervals, and a caption."""

import io
import math
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
import pandas as pd
import seaborn as sns
from matplotlib import ticker
from matplotlib.figure import Figure as Canvas

from bench_core.report.columns import describe, quantity

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#8C8C00")
MAX_PANELS = 24
_PANEL_INCHES = (4.9, 3.3)


@dataclass
class Figure:
    name: str
    title: str
    caption: str
    png: bytes
    svg: bytes | None


def use_style() -> None:
    settings = {"text.parse_math": False, "svg.hashsalt": "benchbook", "svg.fonttype": "none", "grid.color": "#e6e6e6"}
    sns.set_theme(context="paper", style="whitegrid", font="DejaVu Sans", font_scale=1.05, rc=settings)


def palette(labels: Sequence[str]) -> dict[str, str]:
    return {label: COLOURS[number % len(COLOURS)] for number, label in enumerate(labels)}


def split(data: pd.DataFrame, by: Sequence[str], labels: Sequence[str]) -> list[tuple[str, pd.DataFrame]]:
    """A panel for each setting, and for each run of eight targets, so that no colour appears twice in one."""
    varying = [key for key in by if key in data and data[key].astype(str).nunique() > 1]
    batch = data.label.astype(str).map({label: number // len(COLOURS) for number, label in enumerate(labels)})
    panels = []
    for _, part in data.groupby([*(data[key].astype(str).fillna("") for key in varying), batch], sort=False):
        title = ", ".join(filter(None, (describe(key, part[key].iloc[0]) for key in varying)))
        panels.append((title, part.assign(label=part.label.astype(str))))
    return panels


class Drawing:
    def __init__(self, panels: list[tuple[str, pd.DataFrame]], colours: dict[str, str]) -> None:
        self.panels, self.left_out, self._colours = panels[:MAX_PANELS], max(len(panels) - MAX_PANELS, 0), colours
        self.keys, self.has_intervals = ("", ""), False
        self.columns = min(len(self.panels), 2)
        rows = math.ceil(len(self.panels) / self.columns)
        self.width = _PANEL_INCHES[0] * 2 if self.columns == 2 else 7.0
        self.canvas = Canvas(figsize=(self.width, _PANEL_INCHES[1] * rows + 0.9), layout="constrained")
        self.axes = [self.canvas.add_subplot(rows, self.columns, n + 1) for n in range(len(self.panels))]

    def __iter__(self) -> Iterator[tuple[Any, pd.DataFrame]]:
        for ax, (title, part) in zip(self.axes, self.panels, strict=True):
            yield ax, part
            ax.set_title(textwrap.fill(title, 55))
            keys = self.keys = (ax.get_xlabel(), ax.get_ylabel())
            self._intervals(ax, part, *keys)
            for axis, key in zip((ax.xaxis, ax.yaxis), keys, strict=True):
                self._label(ax, axis, key, part)
            self._legend(ax, part)

    def _intervals(self, ax: Any, part: pd.DataFrame, x: str, y: str) -> None:
        if x not in part or y not in part or not all(pd.api.types.is_numeric_dtype(part[key]) for key in (x, y)):
            return
        for label, rows in part.groupby("label"):
            bars = {
                name: [(rows[key] - rows[f"{key}_low"]).clip(0, rows[key]), (rows[f"{key}_high"] - rows[key]).clip(0)]
                for name, key in (("xerr", x), ("yerr", y))
                if f"{key}_low" in rows and rows[f"{key}_low"].notna().any()
            }
            if bars:
                self.has_intervals = True
                ax.errorbar(rows[x], rows[y], fmt="none", ecolor=self._colours[label], elinewidth=1, alpha=0.6, **bars)

    @staticmethod
    def _label(ax: Any, axis: Any, key: str, part: pd.DataFrame) -> None:
        if key == "Proportion":
            axis.set_label_text("Share of responses (%)")
            axis.set_major_formatter(ticker.PercentFormatter(1, symbol=""))
        if key not in part or not pd.api.types.is_numeric_dtype(part[key]):
            return
        what = quantity(key)
        unit = what.shown_in(part[key].max())
        factor = what.factor(unit)
        axis.set_label_text(what.label + (f" ({unit})" if unit else ""))
        if key == "concurrency":
            getattr(ax, f"set_{axis.axis_name}scale")("log", base=2)
            axis.set_major_locator(ticker.FixedLocator(sorted(part[key].dropna().unique())))
        elif axis.get_scale() == "log":
            wide = part[key].max() > 100 * part[key].min()
            axis.set_major_locator(ticker.LogLocator(subs=(1,) if wide else (1, 2, 5)))
        else:
            top = max(axis.get_data_interval()[1], 0) * 1.07 or 1
            getattr(ax, f"set_{axis.axis_name}lim")(0, top)
            ticks = ticker.MaxNLocator(6, steps=[1, 2, 5, 10], integer=key.startswith("requests")).tick_values(
                0, top * factor
            )
            axis.set_major_locator(ticker.FixedLocator([tick / factor for tick in ticks]))
        axis.set_minor_locator(ticker.NullLocator())
        axis.set_major_formatter(lambda value, _: f"{round(value * factor, 9):,g}")

    def _legend(self, ax: Any, part: pd.DataFrame) -> None:
        names = [label for label in self._colours if label in set(part.label)]
        marks = [matplotlib.lines.Line2D([], [], color=self._colours[name], marker="o") for name in names]
        texts = [" " + textwrap.fill(name, 60) for name in names]  # a leading underscore would hide an entry
        across = max(1, min(4, int(self.width / self.columns * 11 // (max(map(len, texts)) + 6))))
        ax.legend(marks, texts, loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=across, frameon=False, fontsize=8)

    def finish(self, name: str, title: str, caption: str, with_svg: bool) -> Figure:
        if self.left_out:
            caption += f" {self.left_out} more panels are left out; the tables hold their figures."
        self.canvas.suptitle(title, x=0.01, ha="left", fontweight="bold")
        self.canvas.supxlabel(textwrap.fill(caption, int(self.width * 18)), x=0.01, ha="left", fontsize=7, color="#444")
        files: dict[str, bytes] = {}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # the SVG keeps such a name as text
            for kind in ("png", "svg") if with_svg else ("png",):
                out = io.BytesIO()
                self.canvas.savefig(out, format=kind, dpi=120, metadata={"Date": None} if kind == "svg" else None)
                self.canvas.set_layout_engine("none")
                files[kind] = out.getvalue()
        return Figure(name, title, caption, files["png"], files.get("svg"))
