"""The command line. Heavy imports wait until a command needs them, so that --help answers at once."""

from __future__ import annotations

import argparse
import io
import json
import os
import re
import shutil
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from .errors import InputError, listed, suggestion
from .metrics import METRICS
from .options import OPTIONS
from .options.signatures import descriptions
from .version import __version__

if TYPE_CHECKING:
    from .report.report import Report

_EXPERIMENTS = {
    "demo": "Train a small UNet on generated phantoms, in about a minute.",
    "fit": "Train the experiment in --config FILE.",
    "validate": "Score its validation set, with --ckpt_path FILE.",
    "test": "Score its test set, with --ckpt_path FILE.",
}
_FILE_OPTIONS = {
    "missing": "error, or empty to score a reference without a prediction as a miss.",
    "geometry": "For equal sizes whose headers disagree: index (voxel by voxel) or physical (resample).",
    "pred_labels": "From the prediction's labels to the reference's, such as 127=128.",
}
_TYPES = {name: option.type for name, option in OPTIONS.items()} | {
    "missing": str,
    "geometry": str,
    "pred_labels": dict[int, int],
}
_LISTS = (
    "ignore_index",
    "statistic_options",
    "classes",
    "metrics",
    "spacing",
    "tolerance",
    "class_weights",
    "pred_labels",
)
_SETTINGS_FILE = re.compile(r"\.(ya?ml|json)$", re.IGNORECASE)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("seg-lightning-metrics", description="Exact, fast segmentation metrics.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, description in _EXPERIMENTS.items():
        commands.add_parser(name, help=description)
    evaluate = commands.add_parser(
        "evaluate",
        help="Score two label files, or two folders of them.",
        epilog=f"Write a list as a,b,c and a mapping as liver=1,tumour=2. Metrics: {', '.join(METRICS)}.",
    )
    evaluate.add_argument("pred", metavar="PRED", help="A file or a folder of predictions.")
    evaluate.add_argument("reference", metavar="REFERENCE", help="A file or a folder of references.")
    evaluate.add_argument("--out", metavar="DIR", type=Path, help="Where to save the tables and the report.")
    evaluate.add_argument("--config", metavar="FILE", type=Path, help="Options in YAML or JSON. Flags win over it.")
    for name, description in (descriptions() | _FILE_OPTIONS).items():
        flags = dict.fromkeys([f"--{name.replace('_', '-')}", f"--{name}"])
        if name == "classes":
            description += " Or a YAML or JSON file, such as nnU-Net's dataset.json."
        if name == "include_background":
            evaluate.add_argument(*flags, metavar="X", help=description, nargs="?", const="true")
        else:
            evaluate.add_argument(*flags, metavar="X", help=description, nargs="+" if name in _LISTS else None)
    compare = commands.add_parser("compare", help="Compare two saved reports, case by case.")
    compare.add_argument("a", metavar="DIR_A", help="The first report's folder.")
    compare.add_argument("b", metavar="DIR_B", help="The second's. Differences are B minus A.")
    compare.add_argument("--out", metavar="FILE", type=Path, help="Where to save the table as CSV.")
    return parser


def _as_yaml(name: str, words: list[str]) -> str:
    """The short forms `a,b` and `a=1,b=2` as YAML. Anything else is YAML already."""
    text = " ".join(words)
    if name not in _LISTS or text.startswith(("[", "{")):
        return text
    items = [item.strip() for word in words for item in word.split(",") if item.strip()]
    pairs = [[_quoted(part.strip()) for part in re.split("[=:]", item, maxsplit=1)] for item in items]
    if all(len(pair) == 1 for pair in pairs):
        is_single_value = len(items) == 1 and (name != "classes" or text.isdecimal())
        return text if is_single_value else f"[{', '.join(item for (item,) in pairs)}]"
    if any(len(pair) == 1 for pair in pairs):
        raise InputError(f"--{name} {text} is no mapping. Write a=1,b=2, or YAML such as '{{a: [1, 2]}}'.")
    return f"{{{', '.join(map(': '.join, pairs))}}}"


def _quoted(word: str) -> str:
    """So that YAML reads no name, such as `no` or `007`, as something else."""
    is_number = re.fullmatch(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?(e-?[0-9]+)?", word)
    return word if is_number else json.dumps(word, ensure_ascii=False)


def _value(name: str, given: str | list[str]) -> object:
    """A flag's text as a value of its option's type."""
    import jsonargparse
    import yaml

    from .files.settings import parse_yaml

    words = [given] if isinstance(given, str) else given
    if name == "classes" and len(words) == 1 and (_SETTINGS_FILE.search(words[0]) or os.path.isfile(words[0])):
        return Path(words[0])
    text = _as_yaml(name, words)
    try:
        untyped = parse_yaml(text)  # which also refuses a key that is given twice
    except (ValueError, yaml.YAMLError) as error:
        raise InputError(f"--{name} is not valid YAML: {error}") from None
    parser = jsonargparse.ArgumentParser(exit_on_error=False)
    parser.add_argument("--value", type=_TYPES[name])
    try:
        return parser.parse_args([f"--value={text}"]).value
    except jsonargparse.ArgumentError:
        return untyped  # the option's own check has a clearer message


def _options(arguments: argparse.Namespace) -> dict[str, object]:
    """Those of the configuration file, and then those of the flags."""
    from_flags = {name: _value(name, given) for name in _TYPES if (given := getattr(arguments, name)) is not None}
    return (_read_config(arguments.config) if arguments.config else {}) | from_flags


def _read_config(path: Path) -> dict[str, object]:
    from .files.settings import read_settings

    stored = read_settings(path)
    if not isinstance(stored, dict):
        raise InputError(f"{path} holds no options. Write lines such as 'metrics: [dice, hd95]'.")
    options = {str(name).replace("-", "_"): value for name, value in stored.items() if value is not None}
    for name in options:
        if name not in _TYPES:
            raise InputError(f"{path} has the unknown option {name!r}. {suggestion(name, _TYPES)}")
    classes = options.get("classes")
    if isinstance(classes, str):
        options["classes"] = path.parent / classes if _SETTINGS_FILE.search(classes) else _value("classes", classes)
    return options


@contextmanager
def _rank() -> Iterator[int | None]:
    """Under torchrun, this process's rank in a group that is open meanwhile."""
    if int(os.environ.get("WORLD_SIZE", "1")) < 2 or "RANK" not in os.environ:
        yield None
        return
    import torch.distributed as dist

    dist.init_process_group("gloo", timeout=timedelta(days=1))  # ranks may finish hours apart
    try:
        yield dist.get_rank()
    finally:
        dist.destroy_process_group()


def _evaluate(arguments: argparse.Namespace) -> int:
    from .files.evaluation import IncompleteError, evaluate_files

    options, out = _options(arguments), arguments.out
    nearest = out and next(folder for folder in (out, *out.absolute().parents) if folder.exists())
    if out and not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"{out} cannot be written. Give --out a folder that can.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a scheduler's stop keeps the work too
    with _rank() as rank:

        def keep(report: Report) -> None:
            report.save(out if rank is None else out / f"unfinished-rank-{rank}")

        try:
            details = {"progress": True, "distributed": rank is not None, "keep": keep if out else None}
            report = evaluate_files(arguments.pred, arguments.reference, **details, **options)  # type: ignore[arg-type]
        except IncompleteError as error:
            if not error.report or (not error.report.results.cases and not out):
                raise
            report = error.report
    if not rank:
        print(report)
        if out and (report.results.cases or not (out / "report.json").exists()):
            print(f"Saved in {report.save(out)}")
        for draft in out.glob("unfinished-rank-*") if out else ():
            shutil.rmtree(draft)
    if report.failures and not rank:
        print(f"error: not scored: {listed(report.failures)}", file=sys.stderr)
    return int(bool(report.failures))


def _compare(arguments: argparse.Namespace) -> int:
    from .report.comparison import compare
    from .report.render import tables
    from .report.report import Report
    from .report.writing import write_csv

    first = Report.load(arguments.a)
    table = compare(first, Report.load(arguments.b))
    rows = [
        [
            name,
            tables.heading(first, metric),
            *(tables.number(value, first.results.metrics[metric]) for value in values),
            f"{p:.2g}",
            str(n),
        ]
        for name, metric, *values, p, n in table.itertuples(index=False)
    ]
    print(tables.text([list(table.columns), *rows], left=2))
    print("Differences are B minus A, with 95% intervals. The Wilcoxon p-values are Holm-corrected over all rows.")
    if unpaired := table.attrs["unpaired"]:
        print(f"{unpaired} values are defined in one report only, as for a spurious class, and are left out.")
    if arguments.out:
        write_csv(arguments.out, table)
    return 0


def main(argv: list[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a class name that the terminal lacks must not cost the run
    try:
        if argv and argv[0] in _EXPERIMENTS:
            from .experiment import run

            run.demo(argv[1:]) if argv[0] == "demo" else run.run(argv)
            return 0
        arguments = _parser().parse_args(argv)
        return _evaluate(arguments) if arguments.command == "evaluate" else _compare(arguments)
    except (InputError, FileNotFoundError, PermissionError, NotADirectoryError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Interrupted. With --out, the finished cases are saved.", file=sys.stderr)
        return 130
