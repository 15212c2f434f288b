"""Reports with known values, for the tests in this folder."""

import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scenes

from seg_lightning_metrics import Report, evaluate
from seg_lightning_metrics.metrics import find_metric
from seg_lightning_metrics.report.storage import to_json

LIMITS = ["ci_low", "ci_high"]
ODD_CLASSES = ["background", "<b>x</b> | $_&%", "=肝\x1b"]
ODD_IDS = ["=1+1|' x'!A0", "007", "NA"]


def with_dice(hits, ids=None, size=20, **options):
    """Each class of each case has `size` reference voxels, of which `hits[case][class]` are predicted."""
    hits = np.array(hits)
    cases, classes = hits.shape
    target = np.empty((cases, classes, size), np.int16)
    target[:] = np.arange(1, classes + 1)[:, None]
    pred = target * (np.arange(size) < hits[..., None])
    return evaluate(pred, target, case_id=ids, **{"metrics": "dice"} | options)


def dice_of(hits, size=20):
    """The values of `with_dice`."""
    return 2 * np.array(hits) / (size + np.array(hits))


def rich_report():
    """With every kind of metric and figure, an infinite distance, and names that need escaping."""
    items = scenes.cases(3)
    for item, name in zip(items, ODD_IDS, strict=True):
        item["case_id"] = name
    items[1]["image"][2] = -9  # so the second class is missed
    return scenes.expected(
        items,
        classes=ODD_CLASSES,
        metrics="dice hd95 tp auc_pooled pixel_accuracy volume_error lesion_f1",
        missing_distance="inf",
        worst_cases=2,
        image=[item["image"] for item in items],
    )


def with_values(values, missed=None, ids=None, size=1, **options):
    """A report whose metrics have the given `(cases, classes)` values. Where `missed`, the prediction is empty."""
    shape = np.shape(next(iter(values.values())))
    hits = np.ones(shape, int) if missed is None else ~missed
    results = with_dice(hits, ids, size, **options).results
    metrics = {name: find_metric(name) for name in values}
    return Report(replace(results, metrics=metrics, values={name: np.array(values[name]) for name in values}))


def with_remarks(report, failures=None, notes=()):
    return Report(replace(report.results.with_notes(*notes), failures=failures or {}))


def with_patients(report, patients):
    return report.with_metadata(pd.DataFrame({"case": report.results.cases, "patient": list(patients)}))


def jackknife(values, patients, weights):
    """The weighted mean of the classes' means, its standard error and its degrees of freedom, the slow way."""
    weights = pd.Series(weights)[lambda weights: weights > 0]
    table = pd.DataFrame(values, index=patients)[weights.index].dropna(how="all")

    def score(rows):
        means = rows.mean().dropna()
        return np.average(means, weights=weights[means.index])

    without = [score(table.drop(index=patient)) for patient in set(table.index)]
    freedom = len(without) - 1
    return score(table), np.sqrt(freedom * np.var(without)), freedom


def reopened(report, folder):
    """As `save` and `load`, without the time for the figures."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "report.json").write_text(to_json(report))
    return Report.load(folder)


def compile_latex(table, folder):
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex, with the booktabs package, on the PATH")
    lines = [r"\documentclass{article}", r"\usepackage{booktabs}", r"\begin{document}", table, r"\end{document}"]
    (folder / "paper.tex").write_text("\n".join(lines), "utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "paper.tex"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-1000:]


def released(data, name, version=1):
    """The folder of a report that release 0.1.0 saved in format 1, or release 0.2.0 in format 3."""
    folder = data.parent / "released" / f"format_{version}" / name
    if not folder.is_dir():
        pytest.skip("needs the folder `released` beside SEG_METRICS_DATA")
    return folder
