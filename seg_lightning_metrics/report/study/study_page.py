"""A study as one HTML file that needs no network."""

from __future__ import annotations

from collections.abc import Mapping
from typing import get_args

import pandas as pd
from PIL.Image import Image

from ..html import page
from ..report_data import ReportData
from ..stats.means import MEAN
from ..stats.ranking import Method
from ..text import tabulation
from ..text.choice import MOST_METRICS
from ..text.method_names import on_tests
from .pairs_table import explanation, on_absent_classes, pair_rows
from .study_data import StudyData, attributed
from .study_figures import ranked_metrics, ranking_methods
from .study_table import ModelTable

_RANKING_COLUMNS = ["metric", "method", "model", "statistic", "rank", "rank_low", "rank_high", "kendall_tau"]
_MOST_PAIR_ROWS = 500  # with more, only the rows of the mean over classes are shown


def all_rankings(study: StudyData) -> pd.DataFrame:
    """Each method's ranking by each metric's mean over classes."""
    tables = []
    for metric in ranked_metrics(study):
        for method in ranking_methods(study, metric):
            tau = study.stability(metric, method).attrs["kendall_tau"]
            tables.append(study.ranking(metric, method).assign(metric=metric, method=method, kendall_tau=tau))
    return pd.concat(tables, ignore_index=True)[_RANKING_COLUMNS] if tables else pd.DataFrame(columns=_RANKING_COLUMNS)


def page_of(study: StudyData, figures: Mapping[str, Image], digits: int | None) -> str:
    pairs = study.pairs
    if len(pairs) > _MOST_PAIR_ROWS:
        pairs = pairs[pairs["class"] == MEAN].head(page.MOST_ROWS)
    return page.template("study.html").render(
        overview=ModelTable(study, classes=MEAN, digits=digits).html(),
        by_class=_by_class(study, digits),
        figures={name: page.data_url(image) for name, image in figures.items()},
        not_drawn=ranked_metrics(study)[MOST_METRICS:],
        pairs=pair_rows(pairs, study.first, digits) if len(pairs) else [],
        about_pairs=explanation(study),
        only_means=len(pairs) < len(study.pairs),
        rankings=_ranking_rows(study),
        methods=_methods(study),
    )


def _methods(study: StudyData) -> str:
    """Models may differ in their threshold and post-processing. Such a sentence names the models that it is about."""
    by_model = {
        model: [sentence for run in runs for sentence in page.methods(ReportData(run))]
        for model, runs in study.runs.items()
    }
    sentences = attributed(by_model)
    if len(study.pairs):
        metrics = [study.first.results.metrics[name] for name in study.pairs["metric"].unique()]
        sentences += [on_tests(metrics, study.test), *on_absent_classes(study)]
    return " ".join(sentences)


def _by_class(study: StudyData, digits: int | None) -> list[str]:
    """A table for each metric. The classes go down the page, as there may be a hundred."""
    names = [name for name, metric in study.first.results.metrics.items() if not metric.overall]
    if len(study.classes) == 1:
        return []
    return [ModelTable(study, name, study.classes, digits).html_by_class() for name in names]


def _ranking_rows(study: StudyData) -> tabulation.Cells:
    rows = [["metric", "model", *get_args(Method)]]
    for metric in ranked_metrics(study):
        rankings = [study.ranking(metric, method).set_index("model") for method in ranking_methods(study, metric)]
        for model in rankings[0].index:
            ranks = [ranking.loc[model, ["rank", "rank_low", "rank_high"]].astype(int) for ranking in rankings]
            cells = [metric, model, *(f"{rank} [{low}, {high}]" for rank, low, high in ranks)]
            rows.append(cells + [tabulation.UNDEFINED] * (len(rows[0]) - len(cells)))
    return rows
