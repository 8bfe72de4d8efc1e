"""Says which mark is which: beside each line where there is room, and else in a legend under the panel."""

import textwrap
from typing import Any

import pandas as pd
from matplotlib.lines import Line2D
from matplotlib.transforms import ScaledTranslation

from bench_core.report import columns as naming
from bench_core.report import words

_MOST_DIRECT, _LONGEST_DIRECT = 6, 24
_BELOW_INCHES = 0.5  # which leaves room for the ticks and the label of the axis
_FAR_RIGHT = 0.75  # of a panel's width
_LINE_SHARE = 0.105  # of a panel's height, that one label takes


def label_directly(ax: Any, part: pd.DataFrame, x: str, y: str, colours: dict[str, str]) -> bool:
    """Writes each name to the right of its last mark. False where that would not be clear."""
    drawn = ax.get_legend()
    if drawn is None or drawn.get_title().get_text() != "label" or not {x, y} <= set(part):
        return False
    if not all(pd.api.types.is_numeric_dtype(part[key]) for key in (x, y)):
        return False
    last = part.dropna(subset=[x, y]).sort_values(x, kind="stable").groupby("label").tail(1)
    is_scatter = not any(len(line.get_xdata()) for line in ax.lines) and len(last) < len(part)
    if is_scatter or not 0 < len(last) <= _MOST_DIRECT or last.label.str.len().max() > _LONGEST_DIRECT:
        return False
    own = {
        text.get_text(): _colour_of(mark) for text, mark in zip(drawn.get_texts(), drawn.legend_handles, strict=True)
    }
    ax.get_ylim()  # settles the limits, on which the transform rests
    last = last.sort_values(y)
    marks = (ax.transData + ax.transAxes.inverted()).transform(last[[x, y]].to_numpy(float))
    heights, is_early = list(marks[:, 1]), marks[:, 0] < _FAR_RIGHT
    for at in range(1, len(heights)):
        heights[at] = max(heights[at], heights[at - 1] + _LINE_SHARE)
    for at in reversed(range(len(heights))):
        heights[at] = min(heights[at], 0.97 if at == len(heights) - 1 else heights[at + 1] - _LINE_SHARE)
    if (is_early & (marks[:, 1] != heights)).any():
        return False
    drawn.remove()
    for (_, row), height, is_beside in zip(last.iterrows(), heights, is_early, strict=True):
        colour = own.get(row.label, colours[row.label])
        leader = {"arrowstyle": "-", "color": colour, "linestyle": ":", "linewidth": 0.7, "relpos": (0, 0.5)}
        place = {"xytext": (1.02, height), "textcoords": "axes fraction", "arrowprops": leader}
        end = row[x]
        if is_beside:  # a leader from here to the edge would pass for more of the line
            place = {"xytext": (9, 0), "textcoords": "offset points"}
            end = row[f"{x}_high"] if pd.notna(row.get(f"{x}_high")) else end
        ax.annotate(words.visible(row.label), (end, row[y]), color=colour, size=9.5, va="center", **place)
    return True


def label_marks(ax: Any, x: pd.Series, y: pd.Series, texts: pd.Series) -> None:
    taken: list[tuple[float, float]] = []
    for across, up, text in zip(x, y, texts, strict=True):
        if all(abs(across - a) > 0.05 * x.max() or abs(up - b) > 0.06 * y.max() for a, b in taken):
            taken.append((across, up))
            ax.annotate(text, (across, up), (4, 4), textcoords="offset points", size=7)


def place_below(ax: Any, part: pd.DataFrame, colours: dict[str, str], inches: float) -> None:
    """The targets' legend is made anew, since seaborn hides a name with a leading underscore."""
    drawn = ax.get_legend()
    if drawn is None:
        return
    title = drawn.get_title().get_text()
    marks, names = drawn.legend_handles, [text.get_text() for text in drawn.get_texts()]
    if title == "label":
        own = {name: colours[name] for name in colours if name in set(part["label"])}
        own |= {name: _colour_of(mark) for name, mark in zip(names, marks, strict=True) if name in own}
        marks = [Line2D([], [], color=colour, marker="o") for colour in own.values()]
        names, title = list(own), ""
    elif title in part:
        title = naming.quantity(title).label
    texts = [" " + textwrap.fill(words.visible(name), 60) for name in names]
    across = max(1, min(4, int(inches * 11 // (max(map(len, texts), default=0) + 6))))
    below = ax.transAxes + ScaledTranslation(0, -_BELOW_INCHES, ax.figure.dpi_scale_trans)
    place = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "bbox_transform": below, "ncols": across}
    ax.legend(marks, texts, title=title or None, frameon=False, fontsize=8, title_fontsize=8, **place)


def _colour_of(mark: Any) -> Any:
    return mark.get_markerfacecolor() if isinstance(mark, Line2D) else mark.get_facecolor()
