"""Release 0.1.0 as a peer. It is taken from the repository's history, and imported under another name."""

import io
import subprocess
import sys
import tempfile
import zipfile
from functools import cache
from importlib import import_module
from pathlib import Path

import numpy as np

import seg_lightning_metrics

COMMIT = "2bc4964500209c3ae88272821addcac1a1207410"
NAME = "seg_lightning_metrics_0_1_0"
ROOT = Path(__file__).parents[1]
FOLDER = ROOT / "build" / "releases"  # it is kept, with the kernels that are compiled in it


def _unpack():
    command = ["git", "archive", "--format=zip", f"{COMMIT}:seg_lightning_metrics"]
    archive = subprocess.run(command, cwd=ROOT, capture_output=True)
    if archive.returncode:
        sys.exit("Release 0.1.0 is not in this copy's history. Use a full clone, or run: git fetch --unshallow")
    FOLDER.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=FOLDER) as unfinished:
        zipfile.ZipFile(io.BytesIO(archive.stdout)).extractall(Path(unfinished, NAME))
        Path(unfinished, NAME).rename(FOLDER / NAME)


@cache
def release():
    """The package of release 0.1.0."""
    if not (FOLDER / NAME).is_dir():
        _unpack()
    sys.path.append(str(FOLDER))
    return import_module(NAME)


def both_packages():
    """Today's package, and then the release."""
    return seg_lightning_metrics, release()


def same_scalars(new, old):
    """Each number that the release gives is today's too. For AUC, a score at a bin's edge may be on its other side."""
    assert old, "the release gave no value"
    for key, value in old.items():
        error = 1e-4 if "auc" in key.lower() else 1e-9
        np.testing.assert_allclose(float(new[key]), float(value), rtol=error, atol=error, err_msg=key)
