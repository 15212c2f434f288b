"""`Report`, the result of every entry point."""

from __future__ import annotations

from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from .data import ReportData
from .render import tables

if TYPE_CHECKING:
    from PIL.Image import Image


class Report(ReportData):
    """The scores of each case and class, with their summary, curves and figures, and the protocol that made them.

    A report comes from `evaluate`, `evaluate_files`, a metric's `report()`, the callback's `report`, or
    `Report.load`. It prints as a table, in a terminal and in a notebook.

    A class's score is the mean over the cases in which it is defined, and `mean` is the mean of those scores.

    Example:
        >>> from seg_lightning_metrics import evaluate
        >>> pred = [[[1, 1, 0, 2]], [[1, 0, 0, 0]]]
        >>> target = [[[1, 1, 0, 2]], [[1, 1, 1, 0]]]
        >>> report = evaluate(pred, target, classes=["background", "liver", "tumour"], metrics=["dice"])
        >>> report.scalars
        {'dice/mean': 0.875, 'dice/liver': 0.75, 'dice/tumour': 1.0, 'cases': 2}
        >>> report.cases["dice"].tolist()
        [1.0, 1.0, 0.5, nan]
    """

    @cached_property
    def figures(self) -> dict[str, Image]:
        """Pillow images: the spread over cases and, where there is data, curves, confusion and worst cases."""
        from .render.figures import draw

        return draw(self)

    def save(self, folder: str | PathLike[str]) -> Path:
        """Write `report.json`, `cases.csv`, `summary.csv` and `report.html`, each whole or not at all.

        Args:
            folder: It is made if need be. Files of those names in it are replaced.

        Returns:
            The folder.
        """
        from .render.page import page_of
        from .storage import to_json
        from .writing import write_csv, write_whole

        folder = Path(folder)
        write_whole(folder / "report.json", to_json(self))
        write_csv(folder / "cases.csv", self.cases)
        write_csv(folder / "summary.csv", self.summary)
        write_whole(folder / "report.html", page_of(self, self.figures))
        return folder

    @classmethod
    def load(cls, folder: str | PathLike[str]) -> Report:
        """Read a report that this or an earlier release saved. Its metrics need not be declared in this process.

        Args:
            folder: The report's folder, or its `report.json`.
        """
        from .storage import load

        return cls(load(Path(folder)))

    def to_markdown(self, intervals: bool = True) -> str:
        """A table with a row for each class and a column for each metric.

        Args:
            intervals: Whether each mean is followed by its 95% interval.
        """
        return tables.markdown(tables.grid(self, intervals))

    def to_latex(self, intervals: bool = True) -> str:
        """The same table as a `tabular` for the booktabs package.

        Args:
            intervals: Whether each mean is followed by its 95% interval.
        """
        return tables.latex(tables.grid(self, intervals))

    def __repr__(self) -> str:
        return "\n".join([tables.text(tables.grid(self)), *map(tables.printable, tables.remarks(self))])

    def _repr_html_(self) -> str:
        return tables.html(tables.grid(self), tables.remarks(self))

    def __reduce__(self) -> tuple[object, ...]:
        """A pickle holds what `report.json` does, so it needs no formula either."""
        from .storage import to_json

        return report_from_json, (to_json(self),)


def report_from_json(text: str) -> Report:
    from .storage import from_json

    return Report(from_json(text))
