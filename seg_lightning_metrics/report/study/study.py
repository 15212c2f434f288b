"""`Study`, which compares several models on the same cases."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from .study_data import StudyData
from .study_table import ModelTable

if TYPE_CHECKING:
    from PIL.Image import Image


class Study(StudyData):
    """Several models on the same cases: a table for a paper, paired differences, and rankings.

    The reports must have the same cases and references, and agree in the spacings and options that the metrics depend
    on. If one report has a `patient` column, all intervals and tests are over patients.

    Args:
        models: By name, a report or the folder of a saved one, or a list of them. Reports of different cases are
            folds, and are merged. Reports of the same cases are seeds, and are averaged by case. For both, give a
            list of folds for each seed.
        metrics: The metrics to compare. By default, all that the reports share, except any that is better in neither
            direction, such as `reference_volume`.
        classes: The classes to compare. By default, all.
        metadata: A table as for `Report.with_metadata`, to give each case's `patient`.
        test: 't' or 'wilcoxon', as for `compare`. The marks, the figures and the text all follow this test.

    Raises:
        InputError: If the reports cannot be compared. The message names the difference.

    Example:
        >>> from seg_lightning_metrics import evaluate
        >>> target = [[[1, 1, 1]], [[1, 1, 1]]]
        >>> unet = evaluate([[[1, 0, 0]], [[0, 0, 1]]], target, metrics=["dice"])
        >>> swin = evaluate(target, target, metrics=["dice"])
        >>> Study({"unet": unet, "swin": swin}).table["dice/mean"].tolist()
        [0.5, 1.0]
    """

    @cached_property
    def figures(self) -> dict[str, Image]:
        """Pillow images: `scores` by model, paired `differences`, rank `stability` and the `significance` map."""
        from .study_figures import draw

        return draw(self)

    def to_markdown(
        self,
        *,
        metrics: str | Iterable[str] | None = None,
        classes: str | int | Iterable[str | int] | None = None,
        digits: int | None = None,
        intervals: bool = True,
    ) -> str:
        """A table with a row for each model. The best mean is bold, and † marks means that are not significantly worse.

        The notes under the table count each model's missed and spurious structures.

        Args:
            metrics: The metrics to show. By default, all.
            classes: The classes to show; 'mean' is always the mean over all of the study's classes. By default, each
                class and the mean, or the mean alone if that would give more than 8 columns.
            digits: The digits after the decimal point. By default 2 for distances, 1 for counts, and otherwise 4.
                Very small voxels get more.
            intervals: Whether each mean is followed by its 95% interval.

        Example:
            >>> from seg_lightning_metrics import evaluate
            >>> target = [[[1, 1, 1]]] * 8
            >>> study = Study({"a": evaluate([[[1, 0, 0]]] * 8, target), "b": evaluate(target, target)})
            >>> study.to_markdown(metrics=["dice"], digits=2, intervals=False).splitlines()[2:4]
            ['| a | 0.50 |', '| b | **1.00** |']
        """
        return ModelTable(self, metrics, classes, digits, intervals).markdown()

    def to_latex(
        self,
        *,
        metrics: str | Iterable[str] | None = None,
        classes: str | int | Iterable[str | int] | None = None,
        digits: int | None = None,
        intervals: bool = True,
    ) -> str:
        r"""The table of `to_markdown` as a `tabular` for the booktabs package.

        Args:
            metrics: As for `to_markdown`.
            classes: As for `to_markdown`.
            digits: As for `to_markdown`.
            intervals: As for `to_markdown`.

        Example:
            >>> from seg_lightning_metrics import evaluate
            >>> study = Study({"a": evaluate([[[1, 0, 0]]], [[[1, 1, 1]]])})
            >>> r"\textbf{0.50}" in study.to_latex(digits=2)
            True
        """
        return ModelTable(self, metrics, classes, digits, intervals).latex()

    def to_csv(
        self,
        *,
        metrics: str | Iterable[str] | None = None,
        classes: str | int | Iterable[str | int] | None = None,
        digits: int | None = None,
        intervals: bool = True,
    ) -> str:
        """The table of `to_markdown` as the text of a CSV file, with a column for each number and no marks.

        Args:
            metrics: As for `to_markdown`.
            classes: The classes to show. By default, each class and the mean.
            digits: The digits after the decimal point. By default, numbers are not rounded.
            intervals: Whether the limits of the 95% intervals get columns too.

        Example:
            >>> from seg_lightning_metrics import evaluate
            >>> study = Study({"a": evaluate([[[1, 0, 0]]], [[[1, 1, 1]]])})
            >>> study.to_csv(metrics=["iou"], classes=["mean"], digits=2, intervals=False).split()
            ['model,iou/mean', 'a,0.33']
        """
        classes = [*self.classes, "mean"] if classes is None else classes
        return ModelTable(self, metrics, classes, digits, intervals).csv()

    def save(self, folder: str | PathLike[str], *, digits: int | None = None) -> Path:
        """Write the page `study.html`, its figures as PNG files, and the tables.

        The tables are `table.tex`, `table.md` and `table.csv`, then `scores.csv` for `summary`, `pairs.csv`, and
        `rankings.csv` with the four rankings of each metric.

        Args:
            folder: The folder is made if it does not exist. Files with these names are replaced.
            digits: As for `to_markdown`. The CSV files are not rounded.

        Returns:
            The folder.

        Example:
            >>> import tempfile
            >>> from seg_lightning_metrics import evaluate
            >>> study = Study({"a": evaluate([[[1, 0, 0]]], [[[1, 1, 1]]], metrics=["dice"])})
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     (study.save(folder) / "study.html").exists()
            True
        """
        from ..html.page import png_of
        from ..writing import write_csv, write_whole
        from .study_page import all_rankings, page_of

        folder = Path(folder)
        write_whole(folder / "table.tex", self.to_latex(digits=digits) + "\n")
        write_whole(folder / "table.md", self.to_markdown(digits=digits) + "\n")
        write_whole(folder / "table.csv", self.to_csv())
        write_csv(folder / "scores.csv", self.summary)
        write_csv(folder / "pairs.csv", self.pairs)
        write_csv(folder / "rankings.csv", all_rankings(self))
        for name, image in self.figures.items():
            write_whole(folder / f"{name}.png", png_of(image))
        write_whole(folder / "study.html", page_of(self, self.figures, digits))
        return folder

    def __repr__(self) -> str:
        return ModelTable(self, intervals=False).text()

    def _repr_html_(self) -> str:
        return ModelTable(self).html()
