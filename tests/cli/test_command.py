"""The evaluate and compare commands."""

import errno
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import brute
import nibabel
import numpy as np
import pandas as pd
import pytest
import scenes
from label_files import new_path

from seg_lightning_metrics import Report, evaluate_files
from seg_lightning_metrics.cli import main


@pytest.fixture(autouse=True)
def five_cases(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for item in scenes.with_ids(scenes.cases()):
        for folder, labels in (("pred", item["image"].argmax(0)), ("ref", item["label"][0])):
            image = nibabel.Nifti1Image(labels.byte().numpy(), np.diag([*item["spacing"], 1]))
            nibabel.save(image, new_path(f"{folder}/{item['case_id']}.nii.gz"))


def test_files_score_as_the_arrays_did(capsys):
    assert main(["evaluate", "pred", "ref", "--out", "a", "--classes", "background,liver,tumour"]) == 0
    expected = scenes.expected(scenes.with_ids(scenes.cases()), metrics="dice iou hd95")
    brute.assert_same_report(Report.load("a"), expected, rtol=1e-6)
    assert repr(expected) in capsys.readouterr().out


def test_a_flag_may_stand_between_the_two_paths():
    assert main(["evaluate", "pred", "--out", "a", "ref"]) == 0
    brute.assert_same_report(Report.load("a"), evaluate_files("pred", "ref"))


def test_flags_win_over_the_config(tmp_path):
    (tmp_path / "settings").mkdir()
    (tmp_path / "settings/names.yml").write_text("- background\n- a\n- b\n")
    (tmp_path / "settings/options.yaml").write_text(
        "classes: names.yml\nmetrics: dice, nsd\nsmooth: 1e-5\nconvention: medpy\nmissing-distance: inf\n"
    )
    flags = (
        "--config settings/options.yaml --convention simpleitk --tolerance background=1,a=2 b=0.5 --include-background"
    )
    assert main(f"evaluate pred ref --out a {flags}".split()) == 0
    options = {
        "metrics": "dice nsd",
        "smooth": 1e-5,
        "convention": "simpleitk",
        "missing_distance": np.inf,
        "include_background": True,
    }
    expected = evaluate_files("pred", "ref", classes=["background", "a", "b"], tolerance=[1, 2, 0.5], **options)
    assert (Report.load("a").scalars, Report.load("a").protocol) == (expected.scalars, expected.protocol)


@pytest.mark.parametrize(
    ("flags", "entry", "expected"),
    [
        ("--classes background,no,007", "classes", {"no": [1], "007": [2]}),
        ("--classes a=1 b=2", "classes", {"a": [1], "b": [2]}),
        ("--classes {both:_[1,2]}", "classes", {"both": [1, 2]}),
        ("--classes 3", "classes", {"1": [1], "2": [2]}),
        ("--ignore-index 2,255", "ignore_index", [2, 255]),
        ("--ignore-index=-100", "ignore_index", -100),
        ("--smooth 1e-5", "smooth", 1e-5),
        ("--missing-distance inf", "missing_distance", np.inf),
        ("--tolerance 1=2,2=.5", "tolerance", {"1": 2, "2": 0.5}),
        ("--convention MedPy", "convention", "medpy"),
    ],
)
def test_a_flag_is_read_as_its_options_type(flags, entry, expected):
    words = [word.replace(":_", ": ") for word in flags.split()]
    assert main(["evaluate", "pred/case0.nii.gz", "ref/case0.nii.gz", "--out", "a", *words]) == 0
    assert Report.load("a").protocol[entry] == expected


def test_the_pattern_that_was_found_is_printed(tmp_path, capsys):
    for path in list(Path("ref").iterdir()):
        case = path.name.removesuffix(".nii.gz")
        path.rename(new_path(f"ref/{case}/{case}-seg.nii.gz"))
    assert main(["evaluate", "pred", "--out", "a", str(tmp_path / "ref")]) == 0
    assert "reference: ref/{case}/{case}-seg.nii.gz;" in capsys.readouterr().err
    assert Report.load("a").sources["reference"] == "ref/{case}/{case}-seg.nii.gz"
    assert tmp_path.name not in Path("a/report.json").read_text("utf-8")


def test_a_manifest_and_a_table_of_labels_from_the_config():
    rows = [f"00{number},../pred/case{number}.nii.gz,../ref/case{number}.nii.gz,0{number % 2}" for number in range(5)]
    new_path("study/cases.csv").write_text("\n".join(["case,prediction,reference,site", *rows]))
    Path("study/labels.txt").write_text('0 0 0 0 0 0 0 "Clear Label"\n1 9 0 0 1 1 1 "liver"\n2 0 9 0 1 1 1 "tumour"\n')
    Path("study/options.yaml").write_text("manifest: cases.csv\nclasses: labels.txt\n")
    assert main(["evaluate", "--config", "study/options.yaml", "--out", "a"]) == 0
    report = Report.load("a")
    assert report.scalars == evaluate_files("pred", "ref", classes={"liver": 1, "tumour": 2}).scalars
    assert report.metadata.values.tolist() == [
        ["000", "00"],
        ["001", "01"],
        ["002", "00"],
        ["003", "01"],
        ["004", "00"],
    ]


def test_one_fold_as_nnunets_summary():
    for number in (0, 2, 4):
        Path(f"pred/case{number}.nii.gz").unlink()
    Path("dataset.json").write_text('{"labels": {"background": 0, "whole": [1, 2], "core": [2], "rim": 1}}')
    command = "evaluate pred ref --out a --classes dataset.json --missing skip --smooth 9 --nnunet-summary"
    assert main(command.split()) == 0
    assert "3 of 5 references have no prediction, and were left out: case0, case2, case4." in Report.load("a").notes
    summary = json.loads(Path("a/summary.json").read_text())
    assert list(summary["mean"]) == ["(1, 2)", "(2,)", "1"]
    assert [case["reference_file"] for case in summary["metric_per_case"]] == ["ref/case1.nii.gz", "ref/case3.nii.gz"]
    pred, reference = (nibabel.load(f"{side}/case1.nii.gz").get_fdata() > 0 for side in ("pred", "ref"))
    whole = summary["metric_per_case"][0]["metrics"]["(1, 2)"]
    assert whole["TN"] == (~pred & ~reference).sum()
    assert whole["Dice"] == 2 * (pred & reference).sum() / (pred.sum() + reference.sum())
    assert summary["mean"]["1"]["hd95"] == Report.load("a").scalars["hd95/rim"]


@pytest.mark.slow
def test_the_summary_equals_nnunets_own(data):
    classes = {"WT": [1, 2, 3], "TC": [1, 3], "ET": [3]}
    folders = data / "brain_mets/prediction", data / "brain_mets/reference"
    evaluate_files(*folders, classes=classes, metrics="dice", nnunet_summary="summary.json")
    summary = json.loads(Path("summary.json").read_text())
    expected = json.loads((data / "expected/nnunet_summary_brain_mets.json").read_text())
    assert summary["foreground_mean"] == pytest.approx(expected["foreground_mean"])
    for region, means in expected["mean"].items():
        assert summary["mean"][region] == pytest.approx(means)
        for own, theirs in zip(summary["metric_per_case"], expected["metric_per_case"], strict=True):
            assert own["metrics"][region] == pytest.approx(theirs["metrics"][region])


def test_a_full_disk_is_one_line_after_the_table(monkeypatch, capsys):
    def write_to_a_full_disk(path, data):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Path, "write_bytes", write_to_a_full_disk)
    assert main(["evaluate", "pred", "ref", "--out", "a"]) == 2
    printed = capsys.readouterr()
    assert "5 cases" in printed.out
    assert printed.err.endswith("error: No space left on device. Free some space, or save in another place.\n")


def test_compare(capsys):
    for command in ("evaluate pred ref --out a", "evaluate ref ref --out b", "compare a b --out table.csv"):
        assert main(command.split()) == 0
    assert pd.read_csv("table.csv")["difference"][2] == pytest.approx(1 - Report.load("a").scalars["dice/mean"])
    assert "Holm" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("evaluate nowhere ref", "no file or folder nowhere"),
        ("evaluate pred ref --metrics dise", "Did you mean 'dice'"),
        ("evaluate pred ref --classes missing.json", "cannot be opened"),
        ("evaluate pred ref --classes labels.txt", "labels.txt cannot be opened"),
        ("evaluate pred ref --classes labels.jsn", "labels.jsn cannot be opened"),
        ("evaluate pred ref --classes settings/labels", "settings/labels cannot be opened"),
        ("evaluate pred", "the path of the references"),
        ("evaluate pred ref --manifest cases.csv", "or only a `manifest`"),
        ("evaluate pred ref --images scans", "no file or folder scans"),
        ("evaluate pred ref --nnunet-summary", "give --out"),
        ("evaluate pred ref --missing-structure never", "Choose from"),
        ("evaluate pred ref --classes a=1,b", "no mapping"),
        ("evaluate pred ref --classes {a:", "not valid YAML"),
        ("evaluate pred ref --classes 2", "unknown labels: 2"),
        ("evaluate pred ref --pred-labels 3", "whole numbers"),
        ("evaluate pred ref --geometry voxel", "Choose from"),
        ("evaluate pred ref --out pred/case0.nii.gz", "cannot be written"),
        ("evaluate pred/case0.nii.gz ref", "two files or two folders"),
        ("compare pred ref", "There is no pred/report.json"),
    ],
)
def test_a_users_error_is_one_message(capsys, command, words):
    assert main(command.split()) == 2
    assert words in capsys.readouterr().err


def test_a_damaged_file_is_named_and_the_rest_saved(tmp_path, capsys):
    (tmp_path / "pred/case3.nii.gz").write_bytes(b"\x1f\x8b")
    assert main(["evaluate", "pred", "ref", "--out", "a"]) == 1
    assert "case3" in capsys.readouterr().err
    assert (Report.load("a").scalars["cases"], list(Report.load("a").failures)) == (4, ["case3"])
    assert "Not scored: case3" in (tmp_path / "a/report.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_keeps_what_it_finished(tmp_path, stop):
    """The last file is a pipe, so the run waits there for as long as the test likes."""
    (tmp_path / "pred/case4.nii.gz").unlink()
    os.mkfifo("pred/case4.nii.gz")
    command = [sys.executable, "-m", "seg_lightning_metrics", "evaluate", "pred", "ref", "--out", "a"]
    environment = os.environ | {"SEG_METRICS_THREADS": "1", "TQDM_MININTERVAL": "0", "TQDM_MINITERS": "1"}
    interruptible = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True, **interruptible) as process:
        assert any("4/5" in line or "3/5" in line for line in process.stderr)
        process.send_signal(stop)
        while not (tmp_path / "a/report.html").exists() and process.poll() is None:
            os.close(os.open("pred/case4.nii.gz", os.O_RDWR))
            process.stderr.flush()
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 130
    assert Report.load("a").results.cases[:3] == ["case0", "case1", "case2"]
    assert "case4" in Report.load("a").failures


@pytest.mark.slow
def test_torchrun_writes_the_same_report(tmp_path):
    main(["evaluate", "pred", "ref", "--out", "alone/run"])
    scenes.torchrun(3, "-m", "seg_lightning_metrics", "evaluate", "pred", "ref", "--out", "shared/run")
    for name in ("report.json", "cases.csv", "summary.csv", "report.html"):
        assert (tmp_path / "shared/run" / name).read_bytes() == (tmp_path / "alone/run" / name).read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [("--help", "numba pandas torch"), ("pred ref --out a", "torch monai lightning pytorch_lightning")],
)
def test_heavy_libraries_stay_unloaded(arguments, unwanted):
    command = [sys.executable, "-X", "importtime", "-m", "seg_lightning_metrics", "evaluate", *arguments.split()]
    loaded = {
        line.split("|")[-1].strip()
        for line in subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    }
    assert "numpy" in loaded
    assert not loaded & set(unwanted.split())
