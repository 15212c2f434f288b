"""What the command imports for one pair of files."""

import subprocess
import sys

import nibabel
import numpy as np
import pytest

pytestmark = pytest.mark.slow

PROGRAM = """
import gc, sys
from seg_lightning_metrics.cli import main

assert main() == 0
assert gc.isenabled()
print(*sorted(sys.modules))
import scipy.linalg.cython_blas  # what was kept from a library can still be imported
"""


@pytest.mark.parametrize("options", [[], ["--preset", "brats2023-met"]])
def test_one_pair_does_not_import_what_it_does_not_use(tmp_path, options):
    for name, end in (("pred", 5), ("reference", 6)):
        labels = np.zeros((7, 8, 9), np.uint8)
        labels[2:end, 3:6, 1:7] = 1
        nibabel.save(nibabel.Nifti1Image(labels, np.diag([1, 2, 3, 1])), tmp_path / f"{name}.nii.gz")
    command = [sys.executable, "-c", PROGRAM, "evaluate", "pred.nii.gz", "reference.nii.gz", "--out", "out", *options]
    modules = subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()[-1].split()
    assert "nibabel" in modules
    assert "<h1>Segmentation report: out</h1>" in (tmp_path / "out/report.html").read_text("utf-8")
    assert not {"matplotlib", "pydicom"} & set(modules)
    # In SciPy 1.13, scipy.special itself imports scipy.linalg.
    of_special = subprocess.check_output([sys.executable, "-c", "import sys, scipy.special; print(*sys.modules)"])
    assert "scipy.linalg" not in modules or b"scipy.linalg" in of_special.split()
