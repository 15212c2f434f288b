"""The figure of the share of lesions that were found, by their size."""

from __future__ import annotations

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import betaincinv

from ..report_data import ReportData
from ..safe_names import as_unicode
from ..text.size_bins import bin_edges, found_and_total
from ..text.words import class_in_words, counted
from .style import Margins, add_caption, colours_of, label, panels, use_log_marks

_MOST_CLASSES = 6
_MOST_COLUMNS = 3
_TAIL = 0.025


def sensitivity_by_size_figure(report: ReportData, lesions: pd.DataFrame) -> Figure:
    """`lesions` are the rows of `Report.objects` that are in a reference."""
    unit = report.objects.attrs["volume_unit"]
    misses = (lesions["status"] == "missed").groupby(lesions["class"], observed=True).sum()
    chosen = set(misses.nlargest(_MOST_CLASSES).index)
    colours = colours_of(list(map(as_unicode, report.classes)))
    shown = [name for name in colours if name in chosen]
    edges = bin_edges(lesions[lesions["class"].isin(chosen)])

    columns = min(len(shown), _MOST_COLUMNS)
    size = (max(3.6, 5.6 / columns), 2.6)
    margins = Margins(left=0.7, right=0.35, top=0.85, bottom=0.55)
    figure, all_axes = panels(len(shown), columns, size, margins, (0.6, 1.0))
    in_words = []
    for axes, name in zip(all_axes, shown, strict=True):
        found, totals = found_and_total(lesions[lesions["class"] == name], edges)
        _draw_bins(axes, edges, found, totals, colours[name])
        axes.set(title=label(class_in_words(name)), xlabel=f"size of the reference lesion ({unit}, logarithmic)")
        if axes in all_axes[::columns]:
            axes.set_ylabel("share of lesions found")
        in_words.append(f"{class_in_words(name)}: {found.sum():,} of {counted(totals.sum(), 'lesion')} found")

    caption = "Bars: exact 95% intervals, which take lesions as independent. n: the lesions in each bin."
    if len(misses) > len(shown):
        caption += f" Not shown: {counted(len(misses) - len(shown), 'class')} with no more misses than these."
    add_caption(figure, caption)
    figure.set_label(f"The share of reference lesions found, by their size. {'; '.join(in_words)}. {caption}")
    return figure


def _draw_bins(axes: Axes, edges: np.ndarray, found: np.ndarray, totals: np.ndarray, colour: str) -> None:
    middles = np.sqrt(edges[:-1] * edges[1:])
    filled = totals > 0
    shares = np.where(filled, found / np.maximum(totals, 1), np.nan)
    low, high = _exact_limits(found[filled], totals[filled])
    axes.plot(middles, shares, "o-", color=colour, ms=5, lw=1.2, clip_on=False)
    axes.vlines(middles[filled], low, high, color=colour, lw=1.2)
    for middle, total in zip(middles, totals.tolist(), strict=True):
        count = total if total < 10_000 else f"{total / 1000:.0f}k"
        axes.text(middle, 1.06, f"n={count}", size=7, color="0.35", ha="center")
    use_log_marks(axes, (edges[0], edges[-1]), {edge: f"{edge:g}" for edge in edges})
    axes.set(ylim=(0, 1.14), yticks=np.linspace(0, 1, 6))
    axes.tick_params(axis="x", labelsize=8)
    axes.grid(True)


def _exact_limits(found: np.ndarray, totals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Clopper and Pearson's limits. Approximate limits are too narrow for the few lesions of a bin."""
    missed = totals - found
    low = np.where(found > 0, betaincinv(found, missed + 1, _TAIL), 0)
    high = np.where(missed > 0, betaincinv(found + 1, missed, 1 - _TAIL), 1)
    return low, high
