"""The commands that read saved reports: `compare` and `merge`."""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable
from pathlib import Path

from ..errors import InputError

_CSV_SUFFIXES = (".csv", ".txt", ".tsv")
_METADATA_HELP = "A CSV file with the column `case`. With a column `patient`, statistics are over patients."


def add_report_commands(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
    compare = add_parser("compare", help="Compare the saved reports of two or more models, case by case.")
    compare.add_argument(
        "reports",
        metavar="[NAME=]DIR",
        nargs="+",
        help="A report's folder, one for each model. After NAME=, all folders up to the next name are that model's "
        "folds or seeds.",
    )
    compare.add_argument(
        "--out",
        metavar="PATH",
        type=Path,
        help="A folder for the page and all tables, or FILE.csv for the differences.",
    )
    compare.add_argument("--metrics", metavar="A,B", type=_names, help="Those to compare. By default, all scores.")
    compare.add_argument("--classes", metavar="A,B", type=_names, help="Those to compare. By default, all.")
    compare.add_argument(
        "--test",
        choices=["t", "wilcoxon"],
        default="t",
        help="The paired t-test, which is the default and agrees with the intervals, or Wilcoxon's signed-rank test.",
    )
    compare.add_argument("--digits", metavar="N", type=int, choices=range(18), help="After the decimal point.")
    compare.add_argument("--metadata", metavar="FILE", type=Path, help=_METADATA_HELP)
    compare.set_defaults(run=_compare)

    merge = add_parser("merge", help="Join saved reports of different cases, such as folds, into one.")
    merge.add_argument("reports", metavar="DIR", nargs="+", help="A report's folder.")
    merge.add_argument("--out", metavar="DIR", type=Path, help="Where to save the merged report.")
    merge.add_argument("--metadata", metavar="FILE", type=Path, help=_METADATA_HELP)
    merge.set_defaults(run=_merge)


def _merge(arguments: argparse.Namespace) -> None:
    from ..report.report import Report

    out = arguments.out
    _check_folder(out)
    inputs = [Path(path).resolve() for path in arguments.reports]
    if out and len(inputs) > 1 and (out.resolve() in inputs or out.resolve() / "report.json" in inputs):
        raise InputError(f"{out} holds one of the reports to merge, which would be lost. Give --out another folder.")
    report = Report.merge(arguments.reports)
    if arguments.metadata:
        report = report.with_metadata(arguments.metadata)
    print(report)
    if out:
        print(f"Saved in {report.save(out)}")


def _compare(arguments: argparse.Namespace) -> None:
    from ..report.stats.pooled import require_tests
    from ..report.study.pairs_table import explanation, pair_rows
    from ..report.study.study import Study
    from ..report.study.study_table import ModelTable
    from ..report.text import tabulation
    from ..report.writing import write_csv

    models = _models(arguments.reports)
    if len(models) < 2:
        raise InputError("There is only one model. Give the reports of two or more, under different names.")
    out = arguments.out
    to_file = bool(out) and out.suffix.lower() in _CSV_SUFFIXES
    if not to_file:
        _check_folder(out)
    study = Study(
        models, metrics=arguments.metrics, classes=arguments.classes, metadata=arguments.metadata, test=arguments.test
    )
    if to_file or (len(models) == 2 and not out):  # then the differences are all that is shown
        require_tests(list(study.runs.values()), named=arguments.metrics is not None)

    pairs = study.pairs
    if len(models) == 2:
        pairs = pairs.drop(columns=["model_a", "model_b", "false_win"])
        print(tabulation.text(pair_rows(pairs, study.first, arguments.digits), left=2))
        first, second = study.models
        misses = ModelTable(study, classes=study.classes).on_misses()
        for line in [f"A is {first}, and B is {second}.", *explanation(study), *misses, *study.notes]:
            print(tabulation.printable(line))
    else:
        print(ModelTable(study, digits=arguments.digits, intervals=False).text())
    if to_file:
        write_csv(out, pairs)
    elif out:
        print(f"Saved in {study.save(out, digits=arguments.digits) / 'study.html'}")


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _models(words: list[str]) -> dict[str, list[str]]:
    """The folders by model. A folder's name may hold `=` too, as in `lr=0.1`, so an existing path comes first."""
    named: dict[str, list[str]] = {}
    unnamed = []
    name = None
    for word in words:
        path = word
        if "=" in word and not os.path.exists(word):
            name, _, path = word.partition("=")
        if not name:
            unnamed.append(path)
        elif path:
            named.setdefault(name, []).append(path)
    models = {}
    for name, path in zip(_short_names(unnamed), unnamed, strict=True):
        while name in models or name in named:
            name += "'"
        models[name] = [path]
    return models | named


def _short_names(paths: list[str]) -> list[str]:
    """The part in which the paths differ: `runs/a/test` and `runs/b/test` are named `a` and `b`."""
    all_parts = [list(Path(os.path.abspath(path)).parts) for path in paths]
    for end in (0, -1):
        while all(len(parts) > 1 for parts in all_parts) and len({parts[end] for parts in all_parts}) == 1:
            for parts in all_parts:
                del parts[end]
    return ["/".join(parts) for parts in all_parts]


def _check_folder(out: Path | None) -> None:
    if out and out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. Give --out a folder.")
