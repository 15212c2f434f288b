"""The command line. Heavy imports wait until a command needs them, so that --help answers at once."""

from __future__ import annotations

import argparse
import io
import os
import shutil
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import InputError, listed
from ..metrics import METRICS
from ..version import __version__
from .flags import add_flags, read_options

if TYPE_CHECKING:
    from ..report.report import Report

_EXPERIMENTS = {
    "demo": "Train a small UNet on generated phantoms, in about a minute.",
    "fit": "Train the experiment in --config FILE.",
    "validate": "Score its validation set, with --ckpt_path FILE.",
    "test": "Score its test set, with --ckpt_path FILE.",
}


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
    add_flags(evaluate)
    compare = commands.add_parser("compare", help="Compare two saved reports, case by case.")
    compare.add_argument("a", metavar="DIR_A", help="The first report's folder.")
    compare.add_argument("b", metavar="DIR_B", help="The second's. Differences are B minus A.")
    compare.add_argument("--out", metavar="FILE", type=Path, help="Where to save the table as CSV.")
    return parser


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
    from ..files.evaluation import IncompleteError, evaluate_files

    options, out = read_options(arguments), arguments.out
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
    from ..report.comparison import compare
    from ..report.render import tables
    from ..report.report import Report
    from ..report.writing import write_csv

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
            from ..experiment import run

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
