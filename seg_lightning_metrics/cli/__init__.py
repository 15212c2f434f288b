"""The command line. Heavy imports wait until a command needs them, so that --help answers at once."""

from __future__ import annotations

import argparse
import errno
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
from .report_commands import add_report_commands
from .starting import import_for_scoring

if TYPE_CHECKING:
    from ..report.report import Report

_EXPERIMENTS = {
    "demo": "Train a small UNet on generated phantoms, in about a minute.",
    "fit": "Train the experiment in --config FILE.",
    "validate": "Score its validation set, with --ckpt_path FILE.",
    "test": "Score its test set, with --ckpt_path FILE.",
    "predict": "Write a label file for each scan, with --ckpt_path FILE.",
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("seg-lightning-metrics", description="Exact, fast segmentation metrics.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, description in _EXPERIMENTS.items():
        commands.add_parser(name, help=description)
    evaluate = commands.add_parser(
        "evaluate",
        help="Score label files: two files, folders or patterns, or a manifest.",
        description="A pattern is a path with {case}, {class}, {slice} or * in it, such as "
        "'data/{case}/{case}-seg.nii.gz'. For a plain folder, the pattern is found and printed.",
        epilog=f"Write a list as a,b,c and a mapping as liver=1,tumour=2. Metrics: {', '.join(METRICS)}.",
    )
    evaluate.add_argument("pred", metavar="PRED", nargs="?", help="The predictions: a file, a folder or a pattern.")
    evaluate.add_argument("reference", metavar="REFERENCE", nargs="?", help="The references, in the same forms.")
    evaluate.add_argument("--out", metavar="DIR", type=Path, help="Where to save the tables and the report.")
    evaluate.add_argument("--config", metavar="FILE", type=Path, help="Options in YAML or JSON. Flags win over it.")
    evaluate.set_defaults(run=_evaluate)
    add_flags(evaluate)
    add_report_commands(commands.add_parser)
    return parser


@contextmanager
def _rank() -> Iterator[int | None]:
    """Under torchrun, open the process group and give this process's rank. Otherwise give None."""
    if int(os.environ.get("WORLD_SIZE", "1")) < 2 or "RANK" not in os.environ:
        yield None
        return
    import torch.distributed as dist

    from ..engine.processes import close_group

    dist.init_process_group("gloo", timeout=timedelta(days=1))  # ranks may finish hours apart
    try:
        yield dist.get_rank()
    except BaseException:  # the other processes may never reach a barrier
        dist.destroy_process_group()
        raise
    close_group()


def _check_writable(folder: Path, flag: str) -> None:
    """Refuse a folder that cannot be written. The check comes before the scoring, so that no work is lost."""
    nearest = next(parent for parent in (folder, *folder.absolute().parents) if parent.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"{folder} cannot be written. Give {flag} a path that can.")


def _summary_path(given: object, out: Path | None) -> Path | None:
    """Where to write nnU-Net's summary. `given` is True if the flag has no path."""
    if given is True and out is None:
        raise InputError("--nnunet-summary needs a place to write to. Give it a path, or give --out.")
    if not given:
        return None
    path = out / "summary.json" if out and given is True else Path(str(given))
    path = path / "summary.json" if path.is_dir() else path
    _check_writable(path.parent, "--nnunet-summary")
    return path


def _save(report: Report, out: Path) -> None:
    """A run that scored nothing does not replace an earlier report."""
    if report.results.cases or not (out / "report.json").exists():
        print(f"Saved in {report.save(out)}")
    for draft in out.glob("unfinished-rank-*"):
        shutil.rmtree(draft)


def _evaluate(arguments: argparse.Namespace) -> int:
    from ..files.file_evaluation import IncompleteError, evaluate_files

    options = read_options(arguments)
    out = arguments.out
    if out:
        _check_writable(out, "--out")
    options["nnunet_summary"] = _summary_path(options.get("nnunet_summary"), out)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a scheduler's stop keeps the work too
    with _rank() as rank:

        def keep(report: Report) -> None:
            report.save(out if rank is None else out / f"unfinished-rank-{rank}")

        options |= {"progress": True, "distributed": rank is not None, "keep": keep if out else None}
        try:
            report = evaluate_files(arguments.pred, arguments.reference, **options)  # type: ignore[arg-type]
        except IncompleteError as error:
            if not error.report or (not error.report.results.cases and not out):
                raise
            report = error.report
    if not rank:
        print(report)
        if out:
            _save(report, out)
        if report.failures:
            print(f"error: not scored: {listed(report.failures)}", file=sys.stderr)
    return int(bool(report.failures))


def main(argv: list[str] | None = None) -> int:
    owns_the_process = argv is None
    argv = sys.argv[1:] if argv is None else argv
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a class name that the terminal lacks must not cost the run
    try:
        if argv and argv[0] in _EXPERIMENTS:
            from ..experiment import commands

            commands.demo(argv[1:]) if argv[0] == "demo" else commands.run(argv)
            return 0
        arguments = _parser().parse_args(argv)
        if arguments.command == "evaluate" and owns_the_process:
            import_for_scoring()
        return arguments.run(arguments) or 0
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = ". Free some space, or save in another place." if is_full else ""
        print(f"error: {error.strerror if is_full else error}{remedy}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Interrupted. With --out, the finished cases are saved.", file=sys.stderr)
        return 130
