"""One figure style: panels of at most eight targets, units on the axes, our own intervals, and a caption."""

import io
import math
import textwrap
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
import pandas as pd
import seaborn as sns
from matplotlib import ticker
from matplotlib.figure import Figure

from bench_core.report import columns as naming
from bench_core.report import words

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#8C8C00")
MAX_PANELS = 24
_PANEL_INCHES = (4.9, 3.3)


@dataclass
class Chart:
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


def extend(colours: dict[str, str], labels: Iterable[str]) -> None:
    """Gives a colour to each label that has none."""
    for label in dict.fromkeys(labels):
        colours.setdefault(label, COLOURS[len(colours) % len(COLOURS)])


def split(data: pd.DataFrame, by: Sequence[str], labels: Sequence[str]) -> list[tuple[str, pd.DataFrame]]:
    """A panel for each setting, and for each run of eight targets, so that no colour appears twice in one."""
    varying = [key for key in by if key in data and data[key].astype(str).nunique(dropna=False) > 1]
    batch = pd.Series(0, index=data.index)
    if "label" in data:
        data = data.assign(label=data["label"].astype(str))
        colours = data["label"].drop_duplicates().map(lambda label: labels.index(label) if label in labels else 0)
        if colours.mod(len(COLOURS)).duplicated().any():
            batch = data["label"].map({label: number // len(COLOURS) for number, label in enumerate(labels)})
    groups = data.groupby([*(data[key].astype(str).fillna("") for key in varying), batch], sort=False, dropna=False)
    return [(words.setting(part.iloc[0], varying), part) for _, part in groups]


def _colour_of(mark: Any) -> Any:
    return mark.get_markerfacecolor() if isinstance(mark, matplotlib.lines.Line2D) else mark.get_facecolor()


class Drawing:
    def __init__(
        self, panels: list[tuple[str, pd.DataFrame]], colours: dict[str, str], specs: Mapping[str, Any]
    ) -> None:
        self._specs = specs
        self.panels, self.left_out, self._colours = panels[:MAX_PANELS], max(len(panels) - MAX_PANELS, 0), colours
        self.keys, self.has_intervals = ("", ""), False
        self.columns = min(len(self.panels), 2)
        rows = math.ceil(len(self.panels) / self.columns)
        self.width = _PANEL_INCHES[0] * 2 if self.columns == 2 else 7.0
        self.canvas = Figure(figsize=(self.width, _PANEL_INCHES[1] * rows + 0.9), layout="constrained")
        self.axes = [self.canvas.add_subplot(rows, self.columns, n + 1) for n in range(len(self.panels))]

    def __iter__(self) -> Iterator[tuple[Any, pd.DataFrame]]:
        for ax, (title, part) in zip(self.axes, self.panels, strict=True):
            yield ax, part
            ax.set_title(ax.get_title() or textwrap.fill(title, 55))
            keys = self.keys = (ax.get_xlabel(), ax.get_ylabel())
            self._intervals(ax, part, *keys)
            for axis, key in zip((ax.xaxis, ax.yaxis), keys, strict=True):
                self._label(ax, axis, key, part)
            self._legend(ax, part)

    def _intervals(self, ax: Any, part: pd.DataFrame, x: str, y: str) -> None:
        if x not in part or y not in part or not all(pd.api.types.is_numeric_dtype(part[key]) for key in (x, y)):
            return
        for label, rows in part.groupby("label") if "label" in part else [("", part)]:
            bars = {
                name: [(rows[key] - rows[f"{key}_low"]).clip(0), (rows[f"{key}_high"] - rows[key]).clip(0)]
                for name, key in (("xerr", x), ("yerr", y))
                if {f"{key}_low", f"{key}_high"} <= set(rows) and rows[f"{key}_low"].notna().any()
            }
            if bars:
                self.has_intervals = True
                ax.errorbar(
                    rows[x],
                    rows[y],
                    fmt="none",
                    ecolor=self._colours.get(label, "#444"),
                    elinewidth=1,
                    alpha=0.6,
                    **bars,
                )

    def _label(self, ax: Any, axis: Any, key: str, part: pd.DataFrame) -> None:
        if key == "Proportion":
            axis.set_label_text("Share of responses (%)")
            axis.set_major_formatter(ticker.PercentFormatter(1, symbol=""))
        if key not in part:
            return
        is_number = pd.api.types.is_numeric_dtype(part[key]) and not pd.api.types.is_bool_dtype(part[key])
        is_scale = is_number and axis.units is None and not isinstance(axis.get_major_locator(), ticker.FixedLocator)
        if not is_scale:  # seaborn has drawn it as categories, in the values that the frame holds
            stored = naming.quantity(key).unit
            axis.set_label_text(naming.shown(key, self._specs.get(key) or (None, stored or None), 1).header)
            return
        header, factor, *_ = naming.shown(
            key, self._specs.get(key), max(rows[key].abs().max() for _, rows in self.panels)
        )
        axis.set_label_text(header)
        if key == "concurrency" and part[key].min() > 0:
            getattr(ax, f"set_{axis.axis_name}scale")("log", base=2)
            axis.set_major_locator(ticker.FixedLocator(sorted(part[key].dropna().unique())))
        elif axis.get_scale() == "log":
            wide = part[key].max() > 100 * part[key].min()
            axis.set_major_locator(ticker.LogLocator(subs=(1,) if wide else (1, 2, 5)))
        else:
            if getattr(ax, f"get_autoscale{axis.axis_name}_on")():  # from zero, unless the cell has set the limits
                low, high = axis.get_data_interval()
                bottom, top = 1.07 * low if part[key].min() < 0 else 0, max(high, 0) * 1.07
                getattr(ax, f"set_{axis.axis_name}lim")(bottom, top if top > bottom else 1)
            locator = ticker.MaxNLocator(6, steps=[1, 2, 5, 10], integer=pd.api.types.is_integer_dtype(part[key]))
            ticks = locator.tick_values(*(end * factor for end in axis.get_view_interval()))
            axis.set_major_locator(ticker.FixedLocator([tick / factor for tick in ticks]))
        axis.set_minor_locator(ticker.NullLocator())
        axis.set_major_formatter(lambda value, _: f"{round(value * factor, 9):,g}")

    def _legend(self, ax: Any, part: pd.DataFrame) -> None:
        """Below the panel. The targets' legend is made anew, since seaborn hides a name with a leading underscore."""
        drawn = ax.get_legend()
        if drawn is None:
            return
        title = drawn.get_title().get_text()
        marks, names = drawn.legend_handles, [text.get_text() for text in drawn.get_texts()]
        if title == "label":
            colours = {name: self._colours[name] for name in self._colours if name in set(part["label"])}
            colours |= {name: _colour_of(mark) for name, mark in zip(names, marks, strict=True) if name in colours}
            marks = [matplotlib.lines.Line2D([], [], color=colour, marker="o") for colour in colours.values()]
            names, title = list(colours), ""
        elif title in part:
            title = naming.quantity(title).label
        texts = [" " + textwrap.fill(words.visible(name), 60) for name in names]
        across = max(1, min(4, int(self.width / self.columns * 11 // (max(map(len, texts), default=0) + 6))))
        place = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.2), "ncols": across}
        ax.legend(marks, texts, title=title or None, frameon=False, fontsize=8, title_fontsize=8, **place)

    def finish(self, name: str, title: str, caption: str, with_svg: bool) -> Chart:
        title, caption = words.visible(title), words.visible(caption)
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
        return Chart(name, title, caption, files["png"], files.get("svg"))
