"""The result of every entry point. Its parts are computed when first asked for."""

from __future__ import annotations

from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..engine.results import Results
from ..metrics import find_metric
from .means import class_means, mean_over_classes
from .names import key_names
from .render import tables

if TYPE_CHECKING:
    import pandas as pd
    from PIL.Image import Image


class Report:
    """Scores by case and class, their summary, their curves, and the protocol that made them."""

    def __init__(self, results: Results, curves: dict[str, pd.DataFrame] | None = None) -> None:
        self.results = results
        if curves is not None:  # a saved report keeps its curves, not the histograms behind them
            self.curves = curves

    @property
    def classes(self) -> list[str]:
        return self.results.classes

    @property
    def metrics(self) -> list[str]:
        return list(self.results.values)

    @property
    def protocol(self) -> dict[str, Any]:
        """The classes, unit, convention, tolerance and empty-mask rules."""
        return self.results.protocol

    @property
    def notes(self) -> list[str]:
        """What a reader should know, such as which predictions were resampled."""
        return self.results.notes

    @property
    def failures(self) -> dict[str, str]:
        """The cause for each case that could not be scored."""
        return self.results.failures

    @cached_property
    def weights(self) -> np.ndarray:
        return np.array(list(self.protocol["class_weights"].values()))

    @cached_property
    def means(self) -> dict[str, tuple[float, np.ndarray]]:
        """By metric: the mean over classes, and each class's score (none for a metric of all classes together)."""
        means = {}
        for name, values in self.results.values.items():
            scores = class_means(values)
            overall = find_metric(name).overall
            means[name] = (
                (float(scores[0]), scores[:0]) if overall else (float(mean_over_classes(scores, self.weights)), scores)
            )
        return means

    @cached_property
    def scalars(self) -> dict[str, float]:
        """`dice/mean`, `dice/<class>` and so on, and `cases`."""
        scalars, keys = {}, key_names(tuple(self.classes))
        for name, (mean, scores) in self.means.items():
            scalars[f"{name}/mean"] = mean
            scalars.update({f"{name}/{key}": score for key, score in zip(keys, scores.tolist(), strict=False)})
        return scalars | {"cases": len(self.results.cases)}

    @cached_property
    def cases(self) -> pd.DataFrame:
        """A row for each case and class, and a column for each metric that is not pooled."""
        import pandas as pd

        shape = len(self.results.cases), len(self.classes)
        columns = {
            "case": pd.Index(self.results.cases, dtype=str).repeat(shape[1]),
            "class": pd.Index(self.classes, dtype=str).take(np.tile(np.arange(shape[1]), shape[0])),
        }
        for name, values in self.results.values.items():
            if not find_metric(name).pooled:
                columns[name] = np.broadcast_to(values, shape).ravel()
        return pd.DataFrame(columns)

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row for each class and metric, and for the class `mean`, with 95% bootstrap intervals."""
        from .summary import summarise

        return summarise(self.results, self.means, self.weights)

    @cached_property
    def curves(self) -> dict[str, pd.DataFrame]:
        """`roc`, `pr`, `reliability`, `dice_threshold` and `best_threshold`, of all cases. Empty without scores."""
        from .curves import curves_of

        return curves_of(self.results.histograms, self.classes) if self.results.histograms else {}

    @cached_property
    def confusion(self) -> pd.DataFrame | None:
        """Voxels by reference class (rows) and predicted class, over all cases."""
        import pandas as pd

        if self.results.confusion is None:
            return None
        labels = self.protocol["classes"]
        names = [next((name for name in labels if 0 in labels[name]), "background")]
        names += [name for name in labels if 0 not in labels[name]]
        return pd.DataFrame(
            self.results.confusion, pd.Index(names, name="reference"), pd.Index(names, name="predicted")
        )

    @cached_property
    def figures(self) -> dict[str, Image]:
        """The spread over cases and, where there is data for them, curves, confusion and worst cases."""
        from .render.figures import draw

        return draw(self)

    def save(self, folder: str | PathLike[str]) -> Path:
        """Write `report.json`, `cases.csv`, `summary.csv` and `report.html`, each whole or not at all."""
        from .storage import save

        return save(self, Path(folder))

    @classmethod
    def load(cls, folder: str | PathLike[str]) -> Report:
        """Read a saved report, given its folder or its `report.json`."""
        from .storage import load

        return cls(*load(Path(folder)))

    def to_markdown(self, intervals: bool = True) -> str:
        return tables.markdown(tables.grid(self, intervals))

    def to_latex(self, intervals: bool = True) -> str:
        """A `tabular` for the booktabs package."""
        return tables.latex(tables.grid(self, intervals))

    def __repr__(self) -> str:
        return "\n".join([tables.text(tables.grid(self)), *map(tables.printable, tables.remarks(self))])

    def _repr_html_(self) -> str:
        return tables.html(tables.grid(self), tables.remarks(self))
