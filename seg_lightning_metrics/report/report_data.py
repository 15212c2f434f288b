"""The numbers of a report. Tables, figures and files are made from these numbers alone."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from ..engine.records import METADATA
from ..engine.results import Results
from .safe_names import as_unicode, key_names, text_index
from .stats.means import class_means, mean_over_classes, weights_of

if TYPE_CHECKING:
    import pandas as pd


class ReportData:
    """Each part is computed when it is first read. pandas is imported only for a part that needs it."""

    def __init__(self, results: Results) -> None:
        self.results = results

    @property
    def classes(self) -> list[str]:
        """The names of the scored classes."""
        return self.results.classes

    @property
    def metrics(self) -> list[str]:
        """The names of the metrics."""
        return list(self.results.values)

    @property
    def protocol(self) -> dict[str, object]:
        """The classes, the unit, and every option that decides the numbers."""
        return self.results.protocol

    @property
    def sources(self) -> dict[str, str]:
        """Where the `prediction`, `reference`, `spacing` and `case_id` came from."""
        return dict(self.results.sources)

    @property
    def notes(self) -> list[str]:
        """What a reader should know, such as which predictions were resampled."""
        return [note.text for note in self.results.notes]

    @property
    def failures(self) -> dict[str, str]:
        """The cause for each case that could not be scored."""
        return dict(self.results.failures)

    @cached_property
    def means(self) -> dict[str, tuple[float, np.ndarray]]:
        """By metric: the mean over classes, and the mean of each class. An overall metric has only the first."""
        weights = weights_of(self.results)
        means = {}
        for name, values in self.results.values.items():
            by_class = class_means(values)
            if self.results.metrics[name].overall:
                means[name] = float(by_class[0]), by_class[:0]
            else:
                means[name] = float(mean_over_classes(by_class, weights)), by_class
        return means

    @cached_property
    def scalars(self) -> dict[str, float]:
        """The values under keys such as `dice/mean` and `dice/liver`, and the number of `cases`."""
        class_keys = key_names(self.results.records.classes.names)
        scalars = {}
        for name, (mean, by_class) in self.means.items():
            scalars[f"{name}/mean"] = mean
            for key, value in zip(class_keys, by_class.tolist(), strict=False):
                scalars[f"{name}/{key}"] = value
        scalars["cases"] = len(self.results.cases)
        return scalars

    @cached_property
    def cases(self) -> pd.DataFrame:
        """A row for each case and class, and a column for each metric that is not pooled."""
        import pandas as pd

        cases = len(self.results.cases)
        classes = len(self.classes)
        columns = {
            "case": text_index(self.results.cases).repeat(classes),
            "class": text_index(self.classes).take(np.tile(np.arange(classes), cases)),
        }
        for name, values in self.results.values.items():
            if not self.results.metrics[name].pooled:
                columns[name] = np.broadcast_to(values, (cases, classes)).ravel()
        return pd.DataFrame(columns)

    @cached_property
    def metadata(self) -> pd.DataFrame:
        """A row for each case, with its id under `case` and what else is known about it, such as its site."""
        import pandas as pd

        columns = {name: values.tolist() for name, values in self.results.records.columns(METADATA).items()}
        return pd.DataFrame({"case": text_index(self.results.cases)} | columns)

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row for each class and metric, and for the class `mean`.

        `ci_low` and `ci_high` are Student's 95% t interval of the `mean`. `q1` and `q3` are the quartiles.
        """
        from .summary import summarise

        return summarise(self.results, self.means)

    @cached_property
    def agreement(self) -> pd.DataFrame:
        """How the predicted volumes agree with the references', with a row for each `class`.

        `bias` is the mean of predicted minus reference volume. `lower_limit` and `upper_limit` are Bland and Altman's
        limits of agreement, 1.96 standard deviations from the bias. `icc` is ICC(2,1): two-way random effects, absolute
        agreement, one rating. `n` is the number of cases, and `unit` is the unit of the volumes.

        Example:
            >>> from seg_lightning_metrics import evaluate
            >>> report = evaluate([[[1, 1, 0, 0]], [[1, 1, 1, 1]]], [[[1, 0, 0, 0]], [[1, 1, 1, 0]]])
            >>> report.agreement[["bias", "icc"]].values.tolist()
            [[1.0, 0.8]]
        """
        from .stats.agreement import agreement_of

        return agreement_of(self.results)

    @cached_property
    def objects(self) -> pd.DataFrame:
        """A row for each lesion or instance, as the first metric of objects matches them. Empty without such a metric.

        `status` is 'found' or 'missed' for an object of the reference, and 'false' for a predicted one without a
        partner. `volume` is in `attrs["volume_unit"]`. `centre_i`, `_j` and `_k` are indices, and `centre_x`, `_y` and
        `_z` are RAS mm. `iou` and `dice` follow, then `hd95` and `nsd` if they were measured, and `confidence`.

        Example:
            >>> from seg_lightning_metrics import evaluate
            >>> report = evaluate([[[1, 1, 0, 0, 0, 1]]], [[[1, 1, 0, 1, 0, 0]]], metrics=["instance_f1"])
            >>> report.objects[["status", "volume", "centre_j"]].values.tolist()
            [['found', 2.0, 0.5], ['missed', 1.0, 3.0], ['false', 1.0, 5.0]]
        """
        from .object_table import objects_of

        return objects_of(self.results)

    @cached_property
    def curves(self) -> dict[str, pd.DataFrame]:
        """Curves over all cases. Empty without scores.

        The curves of voxels are `roc`, `pr`, `reliability`, `dice_threshold` and `best_threshold`. A metric of
        detection gives `froc`, `lesion_pr` and `case_roc`.
        """
        from .curves import curves_of
        from .detection_curves import detection_curves

        histograms = self.results.histograms
        names = list(map(as_unicode, self.classes))
        of_voxels = curves_of(histograms, names) if histograms else self.results.stored_curves
        return of_voxels | detection_curves(self.results)

    @cached_property
    def confusion(self) -> pd.DataFrame | None:
        """Voxels by reference class (rows) and predicted class, over all cases. None if there is no such matrix."""
        import pandas as pd

        matrix = self.results.confusion
        if matrix is None:
            return None
        names = text_index(self.results.confusion_names)
        return pd.DataFrame(matrix, names.rename("reference"), names.rename("predicted"))
