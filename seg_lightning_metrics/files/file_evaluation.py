"""Files, folders, patterns or a manifest in, `Report` out."""

import itertools
import re
import sys
from collections.abc import Callable, Mapping
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Literal, Unpack, get_args

from tqdm import tqdm

from ..engine.evaluator import Evaluator
from ..engine.plan import plan_for
from ..engine.processes import ALONE, Processes
from ..errors import InputError, suggestion
from ..inputs.case_batch import Sources
from ..options import Settings, takes_options
from ..options.declarations import ClassesOption, OptionsWithoutClasses
from ..report.report import Report
from .grids.align import GeometryChoice
from .layout.case_files import CaseList, MissingChoice
from .layout.manifest import read_manifest
from .layout.pairing import pair_files
from .layout.scan_finding import add_images
from .nnunet import write_summary
from .option_files import read_classes
from .scoring.case_loop import CaseLoop
from .scoring.case_scorer import CaseScorer
from .scoring.decoding import FileRules
from .scoring.numbering import parse_labels

MissingStructureChoice = Literal["empty", "skip"]
FilePath = str | PathLike[str]
_MOST_CAUSES_SHOWN = 10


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


def _check_choice(name: str, given: object, choices: object) -> None:
    if given not in get_args(choices):
        raise InputError(f"{name}={given!r} is not valid. {suggestion(str(given), get_args(choices))}")


def _path(name: str, given: object) -> Path | None:
    if given is not None and not (isinstance(given, str | PathLike) and str(given)):
        raise InputError(f"{name}={given!r} is not valid. Give a path.")
    return None if given is None else Path(given).expanduser()


def _find_cases(
    pred: Path | None,
    reference: Path | None,
    manifest: Path | None,
    images: Path | None,
    missing: MissingChoice,
    settings: Settings,
) -> CaseList:
    classes = settings.classes.names if settings.classes else ()
    if manifest and not (pred or reference):
        found = read_manifest(manifest, missing, classes)
    elif pred and reference and not manifest:
        found = pair_files(pred, reference, missing, classes)
    else:
        raise InputError("Give the path of the predictions and the path of the references, or only a `manifest`.")
    if images and any(case.images for case in found.cases):
        raise InputError("The manifest has the column `image`, so `images` cannot apply. Leave out one of them.")
    if images:
        add_images(found, images)
    return found


def _without_parents(source: str) -> str:
    """`/home/ann/data/{case}.nii` becomes `data/{case}.nii`, because a report may be passed on to others."""
    shortened = []
    for pattern in map(Path, source.split(" and ")):
        fixed = len(list(itertools.takewhile(lambda part: not re.search(r"[{*]", part), pattern.parts)))
        shortened.append(str(Path(*pattern.parts[max(fixed - 1, 0) :]) if pattern.is_absolute() else pattern))
    return " and ".join(shortened)


@takes_options(without=["classes"])
def evaluate_files(
    pred: FilePath | None = None,
    reference: FilePath | None = None,
    *,
    manifest: FilePath | None = None,
    images: FilePath | None = None,
    classes: ClassesOption | FilePath | None = None,
    missing: MissingChoice = "error",
    missing_structure: MissingStructureChoice = "empty",
    geometry: GeometryChoice = "check",
    pred_labels: Mapping[int, int] | None = None,
    nnunet_summary: FilePath | None = None,
    progress: bool = False,
    distributed: bool = False,
    keep: Callable[[Report], None] | None = None,
    **options: Unpack[OptionsWithoutClasses],
) -> Report:
    """Score label files. Cases are paired by name, and spacings come from the headers.

    A pattern is a path with `{case}`, `{class}`, `{slice}` or `*` in it, such as `data/{case}/{case}-seg.nii.gz`. For a
    plain folder the pattern is found, and `Report.sources` shows it.

    Args:
        pred: The predictions: a file, a folder or a pattern.
        reference: The references: a file, a folder or a pattern.
        manifest: In place of both paths, a CSV file with the columns case, prediction, reference and perhaps image.
            Its other columns become the report's `metadata`.
        images: The scans, as a folder or a pattern. They are drawn in the pictures of the worst cases, and give an
            RTSTRUCT its grid.
        classes: A count, a list of names, or a mapping from a name to one label or several. Or the path of a file
            of classes: YAML or JSON such as nnU-Net's dataset.json, ITK-SNAP's or Slicer's labels, a CSV, or a list of
            names. By default, the labels or the structures that are found.
        missing: For a reference without a prediction: 'error', 'empty' to score it as a miss, or 'skip' to leave it
            out and name it in the report.
        missing_structure: For a structure that the reference of a case does not have: 'empty' if it is absent, or
            'skip' if it was not annotated.
        geometry: For headers that do not fit together: 'check' refuses them, 'index' compares the arrays voxel by
            voxel, and 'physical' trusts the headers.
        pred_labels: From the prediction's label values to the reference's.
        nnunet_summary: A path at which to write nnU-Net's summary.json, with the other metrics added.
        progress: Whether to show which files were taken, and a progress bar.
        distributed: Whether to share the cases among the processes of torch.distributed. Each must call this function.
        keep: A function that is called with the report so far, once a minute and on an interruption.
        **options: See `Options`. A `threshold` that is given also turns stray greys, as in a JPEG, into one mask.

    Returns:
        The values of each case and class, with their means, intervals and figures.

    Raises:
        IncompleteError: If some cases could not be scored. It carries the report of the others.
        InputError: If the files could be paired or read in several ways.

    Example:
        >>> report = evaluate_files("predictions", "labels", metrics=["dice", "nsd"], tolerance=2)  # doctest: +SKIP
    """
    _check_choice("missing", missing, MissingChoice)
    _check_choice("missing_structure", missing_structure, MissingStructureChoice)
    _check_choice("geometry", geometry, GeometryChoice)
    declared = read_classes(Path(classes).expanduser()) if isinstance(classes, str | PathLike) else classes
    settings = Settings.of({**options, "classes": declared})
    plan_for(settings).warn_of_unread_options()
    threshold_given = options.get("threshold") is not None
    rules = FileRules(settings, threshold_given, geometry, parse_labels(pred_labels or {}), missing_structure == "skip")
    summary_path = _path("nnunet_summary", nnunet_summary)
    paths = _path("pred", pred), _path("reference", reference), _path("manifest", manifest), _path("images", images)
    processes = Processes.current() if distributed else ALONE
    found = processes.gather_results(lambda: _find_cases(*paths, missing, settings))[0]

    shows_progress = progress and processes.rank == 0
    announce = partial(tqdm.write, file=sys.stderr) if shows_progress else None
    evaluator = Evaluator(settings, settings.worst_cases_to_show, with_confusion=True, announce=announce)
    origins = _without_parents(found.pred_source), _without_parents(found.reference_source)
    scorer = CaseScorer(evaluator, found.cases, Sources(*origins, "", found.case_source), rules)
    loop = CaseLoop(scorer, range(processes.rank, len(found.cases), processes.size), found.notes)
    processes.gather_results(lambda: loop.score_all(shows_progress, keep))
    report = loop.report(processes)
    if report.failures:  # nnU-Net's summary could not show that cases are missing, so none is written
        causes = [f"\n{case}: {cause}" for case, cause in report.failures.items()]
        start = f"{len(causes)} of {len(found.cases)} cases could not be scored."
        raise IncompleteError(start + "".join(causes[:_MOST_CAUSES_SHOWN]), report)
    if summary_path and processes.rank == 0:
        write_summary(summary_path, report, found.cases, declared)
    return report
