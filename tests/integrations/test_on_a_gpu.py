"""A real Trainer on a card."""

import subprocess
import sys
from pathlib import Path

import brute
import pytest
import scenes
import torch

from seg_lightning_metrics import Report

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize(("backend", "ranks"), [("nccl", 1), ("gloo", 2)])
def test_ranks_on_one_card(tmp_path, backend, ranks):
    program = Path(__file__).parents[1] / "programs" / "gpu_trainer.py"
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        f"--nproc-per-node={ranks}",
    ]
    subprocess.run([*torchrun, program, backend, tmp_path], check=True)
    for name in ("callback", "metrics"):
        report = Report.load(tmp_path / name)
        expected = scenes.expected(scenes.with_ids(scenes.cases()))
        assert report.scalars == pytest.approx(expected.scalars, rel=1e-5)
        assert report.confusion.equals(expected.confusion)
    brute.assert_same_report(Report.load(tmp_path / "callback"), Report.load(tmp_path / "metrics"))
    assert Report.load(tmp_path / "callback").results.pictures
