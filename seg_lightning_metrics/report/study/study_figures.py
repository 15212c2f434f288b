"""The figures of a study. They show the mean over classes."""

from __future__ import annotations

from typing import get_args

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL.Image import Image

from ..figures.spread import DotPanel, dot_figure
from ..figures.style import PALETTE, Margins, add_caption, colours_of, label, panels, styled, to_image, width_of
from ..stats.estimates import ALPHA
from ..stats.means import MEAN
from ..stats.ranking import Method
from ..text.choice import MOST_METRICS
from ..text.method_names import name_of_tests
from ..text.tabulation import heading
from ..text.words import not_shown
from .study_data import StudyData

_MOST_PAIRS = 66  # all pairs of 12 models. With more, only the pairs with the best model are drawn
_SHORTEST_SIDE = 5.6  # inches of a row of panels, so that the caption fits


def ranked_metrics(study: StudyData) -> list[str]:
    """The testable metrics that have a value in some case."""
    means = study.summary[study.summary["class"] == MEAN].dropna(subset="mean")
    return [metric for metric in study.testable_metrics if metric in set(means["metric"])]


def ranking_methods(study: StudyData, metric: str) -> tuple[Method, ...]:
    """The ranking methods that work with this metric."""
    return ("mean",) if study.first.results.metrics[metric].pooled else get_args(Method)


def draw(study: StudyData) -> dict[str, Image]:
    metrics = ranked_metrics(study)[:MOST_METRICS]
    if not metrics:
        return {}
    with styled():
        figures = {"scores": _scores(study, metrics)}
        if len(study.models) > 1:
            figures["differences"] = _differences(study, metrics)
            figures["stability"] = _stability(study, metrics)
            figures["significance"] = _significance(study, metrics)
        return {name: to_image(figure) for name, figure in figures.items()}


def _scores(study: StudyData, metrics: list[str]) -> Figure:
    dot_panels = []
    for name in metrics:
        metric = study.first.results.metrics[name]
        rows = study.summary[(study.summary["metric"] == name) & (study.summary["class"] == MEAN)]
        values = np.empty((len(rows), 0)) if metric.pooled else study.scores_by_case(name).to_numpy().T
        limits = rows[["ci_low", "ci_high"]].to_numpy().T if metric.pooled else None
        is_distance = metric.unit == "distance"
        dot_panels.append(DotPanel(heading(study.first, name), values, rows["mean"].to_numpy(), is_distance, limits))
    sentences = [
        "Dots are cases; bars are means." if panel.limits is None else "A pooled score is a bar on its 95% interval."
        for panel in dot_panels
    ]
    left_out = {
        "infinite value": sum(np.isinf(panel.values).sum() for panel in dot_panels),
        "infinite mean": sum(np.isinf(panel.means).sum() for panel in dot_panels),
        "other metric": len(ranked_metrics(study)) - len(metrics),
    }
    return dot_figure(colours_of(study.models), dot_panels, " ".join(dict.fromkeys(sentences)) + not_shown(left_out))


def _differences(study: StudyData, metrics: list[str]) -> Figure:
    pairs = study.pairs[study.pairs["class"] == MEAN]
    caption = f"Mean differences with uncorrected 95% intervals. Filled: significant ({_tests(study, metrics)})."
    if (pairs["metric"] == metrics[0]).sum() > _MOST_PAIRS:
        best = study.ranking(metrics[0])["model"][0]
        pairs = pairs[(pairs["model_a"] == best) | (pairs["model_b"] == best)]
        caption += " Only pairs with the best model."
    infinite = np.isinf(pairs.loc[pairs["metric"].isin(metrics), "difference"]).sum()
    caption += not_shown({"infinite difference": infinite})
    first = pairs[pairs["metric"] == metrics[0]]
    names = [f"{label(b)} − {label(a)}" for a, b in zip(first["model_a"], first["model_b"], strict=True)]
    size = (max(2.3, _SHORTEST_SIDE / len(metrics)), max(0.7, 0.22 * len(names)))
    margins = Margins(left=0.3 + width_of(names), right=0.25, top=0.65, bottom=0.6)
    figure, all_axes = panels(len(metrics), len(metrics), size, margins, (0.3, 0))
    places = np.arange(len(names))
    for axes, metric in zip(all_axes, metrics, strict=True):
        rows = pairs[pairs["metric"] == metric].replace([np.inf, -np.inf], np.nan)
        fills = np.where(rows["p_value"] <= ALPHA, PALETTE[0], "white").tolist()
        axes.axvline(0, color="0.5", lw=0.8)
        axes.hlines(places, rows["ci_low"], rows["ci_high"], color=PALETTE[0], lw=1.3)
        axes.scatter(rows["difference"], places, s=24, c=fills, edgecolors=PALETTE[0], zorder=3)
        side = "right" if study.first.results.metrics[metric].better > 0 else "left"
        axes.set(title=heading(study.first, metric), xlabel=f"{side} of 0: the first is better")
        axes.set_yticks(places, names if axes is all_axes[0] else [""] * len(names), size=8)
        axes.set_ylim(len(names) - 0.5, -0.5)
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
        axes.grid(True)
    add_caption(figure, caption)
    return figure


def _stability(study: StudyData, metrics: list[str]) -> Figure:
    columns = max(len(ranking_methods(study, metric)) for metric in metrics)
    count = len(study.models)
    size = (max(1.9, 0.22 * count), max(0.8, 0.24 * count))
    right = max(0.25, _SHORTEST_SIDE - columns * size[0])
    margins = Margins(left=0.3 + width_of(map(label, study.models)), right=right, top=0.85, bottom=0.55)
    figure, all_axes = panels(len(metrics) * columns, columns, size, margins, (0.3, 1.0))
    places = np.arange(1, count + 1)
    for row, metric in enumerate(metrics):
        order = study.ranking(metric)["model"].tolist()
        methods = ranking_methods(study, metric)
        for unused in all_axes[row * columns + len(methods) : (row + 1) * columns]:
            unused.remove()
        for column, method in enumerate(methods):
            axes = all_axes[row * columns + column]
            stability = study.stability(metric, method)
            shares = stability.set_index("model").loc[order].drop(columns="median_rank").to_numpy()
            ranking = study.ranking(metric, method).set_index("model").loc[order]
            across, down = np.meshgrid(places, np.arange(count))
            axes.scatter(across, down, s=190 * shares, color=PALETTE[5], linewidths=0)
            axes.hlines(range(count), ranking["rank_low"], ranking["rank_high"], color="k", lw=0.7)
            axes.plot(ranking["rank"], range(count), "x", color="k", ms=4)
            tau = stability.attrs["kendall_tau"]
            title = f"{metric}, by {method}\n" + ("all tie" if np.isnan(tau) else f"Kendall's τ = {tau:.2f}")
            axes.set_title(title, size=9)
            axes.set(xlim=(0.5, count + 0.5), xticks=places, xlabel="rank")
            _name_rows(axes, order, shown=column == 0)
    add_caption(figure, "Area: how often a model has a rank in 1,000 resamples. Line: 95% of them. ×: with all cases.")
    return figure


def _significance(study: StudyData, metrics: list[str]) -> Figure:
    count = len(study.models)
    side = max(1.4, 0.24 * count)
    names = 0.3 + width_of(map(label, study.models))
    right = max(0.25, _SHORTEST_SIDE - len(metrics) * (side + names))
    margins = Margins(left=names, right=right, top=0.65, bottom=names)
    figure, all_axes = panels(len(metrics), len(metrics), (side, side), margins, (names, 0))
    for axes, metric in zip(all_axes, metrics, strict=True):
        order = study.ranking(metric)["model"].tolist()
        cells = study.significance(metric).loc[order, order].to_numpy(float, copy=True)
        np.fill_diagonal(cells, np.nan)
        edges = np.arange(count + 1) - 0.5
        axes.pcolormesh(edges, edges, cells, cmap=ListedColormap(["0.9", PALETTE[0]]), vmin=0, vmax=1, edgecolors="w")
        axes.set_xticks(range(count), [label(model) for model in order], rotation=90, size=8)
        axes.set_title(metric)
        _name_rows(axes, order, shown=True)
    add_caption(figure, f"Blue: the row's model beats the column's ({_tests(study, metrics)}).")
    return figure


def _tests(study: StudyData, metrics: list[str]) -> str:
    tests = name_of_tests([study.first.results.metrics[metric] for metric in metrics], study.test)
    return f"{tests}, Holm-corrected, 5%"


def _name_rows(axes: Axes, models: list[str], shown: bool) -> None:
    axes.set_yticks(range(len(models)), [label(model) if shown else "" for model in models], size=8)
    axes.set_ylim(len(models) - 0.5, -0.5)
