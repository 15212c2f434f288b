"""`Report`, the result of every entry point."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import InputError
from .report_data import ReportData
from .text import remarks, tabulation

if TYPE_CHECKING:
    import pandas as pd
    from PIL.Image import Image

_ROWS_WORTH_A_THREAD = 200_000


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
        """Pillow images: the spread over cases and, where there is data, curves, confusion, worst cases, volumes."""
        from .figures.all_figures import draw

        return draw(self)

    def save(self, folder: str | PathLike[str]) -> Path:
        """Write `report.json`, `cases.csv`, `summary.csv` and `report.html`, each whole or not at all.

        A report that has `objects` also writes `objects.csv`.

        Args:
            folder: The folder is made if it does not exist. Files with these names are replaced.

        Returns:
            The folder.

        Example:
            >>> import tempfile
            >>> from seg_lightning_metrics import evaluate
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     saved = evaluate([[[1, 1, 0]]], [[[0, 1, 1]]]).save(folder)
            ...     Report.load(saved).scalars["dice/1"]
            0.5
        """
        from .html.page import needs_figures, page_of
        from .storage import to_json
        from .writing import write_csv, write_whole

        folder = Path(folder)

        def write_data() -> None:
            write_whole(folder / "report.json", to_json(self))
            write_csv(folder / "cases.csv", self.cases)

        def write_summaries() -> None:
            write_csv(folder / "summary.csv", self.summary)
            _save_objects(folder / "objects.csv", self.objects)
            write_whole(folder / "report.html", page_of(self, self.figures if needs_figures(self) else {}, folder))

        if self.results.counts.tp.size < _ROWS_WORTH_A_THREAD:
            write_data()
            write_summaries()
        else:
            with ThreadPoolExecutor(1) as other_thread:  # compressing and writing leave Python free for the rest
                data = other_thread.submit(write_data)
                write_summaries()
                data.result()
        return folder

    @classmethod
    def load(cls, folder: str | PathLike[str]) -> Report:
        """Read a report that this or an earlier release saved. Its metrics need not be declared in this process.

        Args:
            folder: The report's folder, or its `report.json`.

        Raises:
            InputError: If there is no report, or if it is damaged or was edited.

        Example:
            >>> report = Report.load("lightning_logs/version_0/reports/test")  # doctest: +SKIP
        """
        from .storage import load

        return cls(load(Path(folder)))

    @classmethod
    def merge(cls, reports: Iterable[Report | str | PathLike[str]]) -> Report:
        """One report of all cases of several, such as the folds of a cross-validation.

        The result is what one run over all cases would give, with pooled metrics, curves and worst cases. Cases
        are sorted by id. What only some reports have is left out, and `notes` says so.

        Args:
            reports: Reports, or the folders of saved ones.

        Raises:
            InputError: If a case is in two reports, or if the reports differ in an option that their metrics read.

        Example:
            >>> from seg_lightning_metrics import evaluate
            >>> first = evaluate([[[1, 0, 0]]], [[[1, 1, 1]]], case_id=["a"], metrics=["dice"])
            >>> second = evaluate([[[1, 1, 1]]], [[[1, 1, 1]]], case_id=["b"], metrics=["dice"])
            >>> Report.merge([first, second]).scalars
            {'dice/mean': 0.75, 'dice/1': 0.75, 'cases': 2}
        """
        from .compatibility import Named
        from .merging import merge
        from .storage import results_of

        if isinstance(reports, ReportData | str | PathLike):
            raise InputError("`merge` takes a list of reports. Write Report.merge([a, b]).")
        named = []
        for number, report in enumerate(reports, start=1):
            name = str(report) if isinstance(report, str | PathLike) else f"report {number}"
            named.append(Named(name, results_of(report)))
        return cls(merge(named))

    def select(
        self,
        cases: str | int | Iterable[str | int] | None = None,
        classes: str | int | Iterable[str | int] | None = None,
        metrics: str | Iterable[str] | None = None,
    ) -> Report:
        """A smaller report. Means, intervals and pooled metrics are computed again for it.

        What cannot be computed for a part is left out, and `notes` says so. For some of the cases, that is the curves,
        the confusion matrix and pooled metrics of probabilities. For some of the classes, it is metrics such as
        `pixel_accuracy`. The pictures of the chosen cases and classes stay.

        Args:
            cases: The ids to keep. By default, all.
            classes: The names of the classes to keep, in the order to show them. By default, all.
            metrics: The names of the metrics to keep, in the order to show them. By default, all.

        Example:
            >>> from seg_lightning_metrics import evaluate
            >>> report = evaluate([[[1, 0, 0]], [[1, 1, 1]]], [[[1, 1, 1]], [[1, 1, 1]]], case_id=["a", "b"])
            >>> report.select(cases=["a"], metrics=["dice"]).scalars
            {'dice/mean': 0.5, 'dice/1': 0.5, 'cases': 1}
        """
        from .selection import select

        return type(self)(select(self.results, cases, classes, metrics))

    def with_metadata(self, table: pd.DataFrame | str | PathLike[str]) -> Report:
        """A copy of the report with more columns in `metadata`. A column of the same name is replaced.

        With a column `patient`, intervals and tests are over patients, so the slices or scans of one patient do not
        count as independent.

        Args:
            table: A DataFrame, or the path of a CSV file in UTF-8. It has the ids in the column `case`, and a row for
                each case of the report. Other rows are ignored. The cells of a file stay text.

        Example:
            >>> import pandas as pd
            >>> from seg_lightning_metrics import evaluate
            >>> report = evaluate([[[1, 0]], [[1, 1]]], [[[1, 1]], [[1, 1]]], case_id=["007", "008"])
            >>> sites = pd.DataFrame({"case": ["008", "007"], "site": ["Oslo", "Lima"]})
            >>> report.with_metadata(sites).metadata["site"].tolist()
            ['Lima', 'Oslo']
        """
        from .case_metadata import join

        return type(self)(join(self.results, table))

    def by(self, column: str) -> dict[Hashable, Report]:
        """A report for each group of cases, as `select` makes it.

        Args:
            column: The column of `metadata` whose values are the groups.

        Returns:
            The reports by value. Cases without a value are under `None`.

        Example:
            >>> import pandas as pd
            >>> from seg_lightning_metrics import evaluate
            >>> report = evaluate([[[1, 0, 0]], [[1, 1, 1]]], [[[1, 1, 1]], [[1, 1, 1]]], case_id=["a", "b"])
            >>> report = report.with_metadata(pd.DataFrame({"case": ["a", "b"], "site": ["Lima", "Oslo"]}))
            >>> {site: group.scalars["dice/mean"] for site, group in report.by("site").items()}
            {'Lima': 0.5, 'Oslo': 1.0}
        """
        from .case_metadata import split

        return {value: type(self)(results) for value, results in split(self.results, column).items()}

    def compare_groups(
        self,
        column: str,
        *,
        metrics: str | Iterable[str] | None = None,
        classes: str | int | Iterable[str | int] | None = None,
    ) -> pd.DataFrame:
        """Compare the scores of groups of cases, such as sites or scanners, with Welch's interval and t-test.

        Args:
            column: The column of `metadata` whose values are the groups. Cases without a value are left out, with a
                warning.
            metrics: As for `compare`.
            classes: As for `compare`.

        Returns:
            The table of `compare` for each pair of groups, `group_a` and `group_b`, which are sorted by name.
            `difference` is b - a, and `n` counts the cases of both. Holm's correction is over all pairs.

        Raises:
            InputError: If there is only one group, or if a `patient` is in two.

        Example:
            >>> import pandas as pd
            >>> from seg_lightning_metrics import evaluate
            >>> report = evaluate([[[1, 0, 0]]] * 2 + [[[1, 1, 1]]] * 2, [[[1, 1, 1]]] * 4, metrics=["dice"])
            >>> sites = pd.DataFrame({"case": [0, 1, 2, 3], "site": ["Lima", "Lima", "Oslo", "Oslo"]})
            >>> table = report.with_metadata(sites).compare_groups("site")
            >>> table[["group_a", "group_b", "class", "difference"]].values.tolist()
            [['Lima', 'Oslo', '1', 0.5], ['Lima', 'Oslo', 'mean', 0.5]]
        """
        from .group_comparison import compare_groups

        return compare_groups(self.results, column, metrics, classes)

    def to_markdown(self, intervals: bool = True) -> str:
        """A table with a row for each class and a column for each metric. The notes and failures follow it.

        If a class is missed or spurious in any case, a column counts those cases.

        Args:
            intervals: Whether each mean is followed by its 95% interval.

        Example:
            >>> from seg_lightning_metrics import evaluate
            >>> print(evaluate([[[1, 1, 0]]], [[[0, 1, 1]]], metrics=["dice"]).to_markdown(intervals=False))
            | class | dice |
            | :-- | --: |
            | 1 | 0.5000 |
            | mean | 0.5000 |
        """
        return tabulation.markdown(tabulation.report_table(self, intervals), notes=remarks.footnotes(self, intervals))

    def to_latex(self, intervals: bool = True) -> str:
        """The table of `to_markdown` as a `tabular` for the booktabs package, with the notes in its last rows.

        Args:
            intervals: Whether each mean is followed by its 95% interval.

        Example:
            >>> from seg_lightning_metrics import evaluate
            >>> "1 & 0.5000" in evaluate([[[1, 1, 0]]], [[[0, 1, 1]]], metrics=["dice"]).to_latex()
            True
        """
        return tabulation.latex(tabulation.report_table(self, intervals), remarks.footnotes(self, intervals))

    def __repr__(self) -> str:
        return "\n".join(
            [tabulation.text(tabulation.report_table(self)), *map(tabulation.printable, remarks.remarks(self))]
        )

    def _repr_html_(self) -> str:
        return tabulation.html(tabulation.report_table(self), remarks.remarks(self))

    def __reduce__(self) -> tuple[object, ...]:
        """A pickle holds the text of `report.json`, so users' formulas need not be picklable."""
        from .storage import to_json

        return report_from_json, (to_json(self),)


def _save_objects(path: Path, objects: pd.DataFrame) -> None:
    """Without objects, an earlier report's `objects.csv` is removed, because it would seem to belong to this report."""
    from .writing import write_csv

    if len(objects):
        write_csv(path, objects)
    elif path.is_file() and path.read_bytes().startswith(",".join(objects.columns[:4]).encode()):
        path.unlink()


def report_from_json(text: str) -> Report:
    from .storage import from_json

    return Report(from_json(text))
