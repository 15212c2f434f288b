"""The shipped configurations, and the demo from a built wheel."""

import os
import re
import subprocess
import sys

import brute
import nibabel
import numpy as np
import pytest
import scenes

from seg_lightning_metrics import Report
from seg_lightning_metrics.experiment.phantoms import phantom

CONFIGS = scenes.ROOT / "configs"


def test_the_demo_in_configs_is_the_one_in_the_package():
    packaged = scenes.ROOT / "seg_lightning_metrics/experiment/demo.yaml"
    assert (CONFIGS / "demo.yaml").read_text() == packaged.read_text()


@pytest.mark.slow
def test_the_demo_learns_from_a_wheel(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, scenes.ROOT], check=True
    )
    subprocess.run(
        [
            sys.executable,
            "-m",
            "pip",
            "install",
            "--no-deps",
            "--no-index",
            "--target",
            tmp_path / "site",
            *tmp_path.glob("*.whl"),
        ],
        check=True,
    )
    command = [tmp_path / "site/bin/seg-lightning-metrics", "demo", "--trainer.max_epochs=6"]
    printed = subprocess.check_output(
        command,
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path / "site"), "OMP_NUM_THREADS": "1"},
        encoding="utf-8",
    )
    first, last = map(float, re.search(r"went from (\S+) to (\S+)", printed).groups())
    assert first < 0.8 < last
    assert f"--logdir {tmp_path}" in printed
    assert Report.load(tmp_path / "lightning_logs/version_0/reports/test").protocol["unit"] == "mm"
    assert list((tmp_path / "site").rglob("*.nbc"))  # so the wheel's own kernels ran


@pytest.fixture(params=["generated", "hippocampus"])
def root(request, tmp_path):
    if request.param == "hippocampus":
        return request.getfixturevalue("data") / "hippocampus"
    for seed in range(25):
        case = phantom(seed)
        for folder, name, values in (
            ("imagesTr", f"{seed}_0000", case["image"]),
            ("labelsTr", seed, case["label"].clamp(max=2)),
        ):
            (tmp_path / folder).mkdir(exist_ok=True)
            image = nibabel.Nifti1Image(values[0].float().numpy(), np.diag([*case["spacing"], 1]))
            nibabel.save(image, tmp_path / folder / f"{name}.nii.gz")
    return tmp_path


@pytest.mark.slow
def test_a_folder_experiment_validates_alike_on_one_and_three_processes(root, tmp_path):
    def run(command, *arguments):
        """With one thread, so that the network's own sums are the same on any number of processes."""
        settings = ["--config", CONFIGS / "folder.yaml", f"--data.root={root}", "--trainer.enable_progress_bar=false"]
        scenes.torchrun(
            1,
            "-m",
            "seg_lightning_metrics",
            command,
            *settings,
            *arguments,
            cwd=tmp_path,
            env=os.environ | {"OMP_NUM_THREADS": "1"},
        )

    run("fit", "--trainer.max_epochs=2")
    checkpoint = f"--ckpt_path={tmp_path}/lightning_logs/version_0/checkpoints/best.ckpt"
    run("validate", checkpoint)
    run(
        "validate",
        checkpoint,
        "--config",
        CONFIGS / "multi_gpu.yaml",
        "--trainer.accelerator=cpu",
        "--trainer.devices=3",
    )
    alone = Report.load(tmp_path / "lightning_logs/version_1/reports/val")
    shared = Report.load(tmp_path / "lightning_logs/version_2/reports/val")
    brute.assert_same_report(alone, shared)
    assert alone.scalars["cases"] in (5, 20)
    assert alone.scalars["auc/mean"] > 0.6


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--config", CONFIGS / "folder.yaml"], "error: There is no folder Task04_Hippocampus/imagesTr."),
        (
            [
                "--config",
                CONFIGS / "demo.yaml",
                "--trainer.callbacks+=seg_lightning_metrics.SegmentationCallback",
                "--trainer.callbacks.metrics=dise",
            ],
            "error: There is no metric 'dise'.",
        ),
    ],
)
def test_a_bad_setting_is_one_line(tmp_path, arguments, words):
    ended = scenes.torchrun(
        1, "-m", "seg_lightning_metrics", "fit", *arguments, cwd=tmp_path, check=False, capture_output=True
    )
    assert ended.returncode == 2
    assert ended.stderr.decode().splitlines()[-1].startswith(words)
