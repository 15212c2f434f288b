"""Two files or two folders in, Report out."""

from collections.abc import Callable, Mapping
from os import PathLike
from pathlib import Path
from typing import Literal, Unpack, get_args

from ..engine.finishing import check_void_label
from ..engine.processes import ALONE, Processes
from ..errors import InputError, listed, suggestion
from ..options import Settings, takes_options
from ..options.declarations import ClassesOption, OptionsWithoutClasses
from ..report.report import Report
from .labels import check_numbering, parse_labels
from .match import match
from .run import Run
from .settings import read_classes

Missing = Literal["error", "empty"]
GeometryChoice = Literal["check", "index", "physical"]


class IncompleteError(InputError):
    """Some cases of a folder could not be scored, for example because a file is damaged. It is an `InputError`.

    Attributes:
        report: The `Report` of the other cases. Its `failures` gives the cause for each case that is missing.

    Example:
        >>> try:  # doctest: +SKIP
        ...     report = evaluate_files("predictions", "labels")
        ... except IncompleteError as error:
        ...     print(error.report.failures)
    """

    def __init__(self, message: str, report: Report | None = None) -> None:
        super().__init__(message)
        self.report = report


@takes_options(without=["classes"])
def evaluate_files(
    pred: str | PathLike[str],
    reference: str | PathLike[str],
    *,
    classes: ClassesOption | str | PathLike[str] | None = None,
    missing: Missing = "error",
    geometry: GeometryChoice = "check",
    pred_labels: Mapping[int, int] | None = None,
    progress: bool = False,
    distributed: bool = False,
    keep: Callable[[Report], None] | None = None,
    **options: Unpack[OptionsWithoutClasses],
) -> Report:
    """Score two label files, or two folders of them. Cases are paired by name, and spacings come from the headers.

    Args:
        pred: A file or a folder of predictions.
        reference: A file or a folder of references.
        classes: A count, a list of names, or a mapping from a name to one label or several. Or the path of a YAML or
            JSON file with one of those, such as nnU-Net's dataset.json. By default, the labels that are found.
        missing: With 'empty', a reference without a prediction is scored as a miss.
        geometry: For arrays of one size whose headers disagree: 'index' compares them voxel by voxel, and
            'physical' resamples the prediction.
        pred_labels: From the prediction's label values to the reference's.
        progress: Whether to show a progress bar.
        distributed: Whether to share the cases among the processes of torch.distributed. All must then call this.
        keep: Is called with the report so far, once a minute and on an interruption.
        **options: See `Options`.

    Returns:
        The scores of each case and class, with their means, intervals and figures.

    Raises:
        IncompleteError: If some cases could not be scored. It carries the report of the others.

    Example:
        >>> report = evaluate_files("predictions", "labels", metrics=["dice", "nsd"], tolerance=2)  # doctest: +SKIP
    """
    for name, value, kind in (("missing", missing, Missing), ("geometry", geometry, GeometryChoice)):
        if value not in get_args(kind):
            raise InputError(f"{name}={value!r} is not valid. {suggestion(str(value), get_args(kind))}")
    declared = read_classes(Path(classes)) if isinstance(classes, str | PathLike) else classes
    settings = Settings.of({**options, "classes": declared})
    labels = parse_labels(pred_labels or {})
    processes = Processes.current() if distributed else ALONE
    cases, spare = processes.gather_results(lambda: match(Path(pred), Path(reference), missing))[0]

    run = Run(list(enumerate(cases))[processes.rank :: processes.size], settings, geometry, labels)
    processes.gather_results(lambda: run.work(progress and processes.rank == 0, keep))
    report = run.report(processes)
    if not settings.classes and not labels:
        check_numbering(report, run.in_pictures)
    check_void_label(report.results)
    if spare:
        report.notes.append(f"These predictions have no reference and were left out: {listed(spare, 50)}.")
    if report.failures:
        causes = [f"\n{case}: {cause}" for case, cause in report.failures.items()]
        raise IncompleteError(f"{len(causes)} of {len(cases)} cases could not be scored.{''.join(causes[:10])}", report)
    return report
