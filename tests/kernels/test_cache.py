"""The disk cache of the CPU kernels. Each run is a new process, on a copy of the package that may be edited."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import seg_lightning_metrics

# `bins_of` takes its helper from one other file and its constants from another.
PROGRAM = """
import resource, signal, sys
import numpy as np
from seg_lightning_metrics.kernels.host import bins_of

if sys.argv[2] != "None":  # a limit on the size of files stands in for a full disk
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[2]),) * 2)
print(bins_of(np.zeros(1, sys.argv[1]))[0], "loaded" if bins_of.stats.cache_hits else "compiled")
"""
MIDDLE = 2**17  # the bin of the log-odds 0


class Install:
    def __init__(self, folder):
        self.folder = folder
        self.kernels = folder / "seg_lightning_metrics" / "kernels"
        source = Path(seg_lightning_metrics.__file__).parent
        shutil.copytree(source, self.kernels.parent, ignore=shutil.ignore_patterns("__pycache__"))
        self.environment = {"PYTHONDONTWRITEBYTECODE": "1", "NUMBA_CACHE_DIR": str(folder / "cache")}

    def run(self, dtype="float64", largest_file=None):
        command = [sys.executable, "-c", PROGRAM, dtype, str(largest_file)]
        value, origin = subprocess.check_output(command, cwd=self.folder, env=os.environ | self.environment).split()
        return int(value), origin.decode()

    def edit(self, name, old, new):
        path = self.kernels / name
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    def cached(self, suffix):
        return sorted((self.folder / "cache").rglob(f"*{suffix}"))


@pytest.fixture
def install(tmp_path):
    install = Install(tmp_path)
    assert install.run() == (MIDDLE, "compiled")
    return install


@pytest.mark.slow
def test_an_edit_in_another_file_reaches_the_kernel(install):
    assert install.run() == (MIDDLE, "loaded")
    install.edit("cpu/jit/float_math.py", "BINS // 2", "BINS // 4")
    assert install.run() == (MIDDLE // 2, "compiled")
    install.edit("types.py", "BINS = 1 << 18", "BINS = 1 << 17")
    assert install.run() == (MIDDLE // 4, "compiled")
    assert len(install.cached(".nbc")) == 1  # old code is replaced, so the cache does not grow


@pytest.mark.slow
def test_a_full_disk_neither_stops_scoring_nor_revives_old_code(install):
    (index,) = install.cached(".nbi")
    (code,) = install.cached(".nbc")
    before = index.read_bytes(), code.read_bytes()
    install.edit("cpu/jit/float_math.py", "BINS // 2", "BINS // 4")
    assert install.run(largest_file=0) == (MIDDLE // 2, "compiled")
    assert install.run(largest_file=len(before[0]) + 100) == (MIDDLE // 2, "compiled")
    assert index.read_bytes() != before[0] and code.read_bytes() == before[1]  # a new index points to old code
    assert install.run() == (MIDDLE // 2, "compiled")


@pytest.mark.parametrize("damage", ["short index", "one bit of code"])
@pytest.mark.slow
def test_a_damaged_cache_is_replaced(install, damage):
    (path,) = install.cached(".nbi" if damage == "short index" else ".nbc")
    content = bytearray(path.read_bytes())
    if damage == "short index":
        del content[len(content) // 2 :]
    else:
        content[len(content) // 8] ^= 1
    path.write_bytes(content)
    assert install.run() == (MIDDLE, "compiled")
    assert install.run() == (MIDDLE, "loaded")


@pytest.mark.slow
def test_code_for_another_dtype_is_not_run(install):
    """Two processes that compile different dtypes at once can choose the same file name."""
    install.run("float32")
    for_float64, for_float32 = install.cached(".nbc")
    shutil.copy(for_float32, for_float64)
    assert install.run() == (MIDDLE, "compiled")


def test_no_folder_can_be_written(tmp_path):
    """Root writes anywhere, so a file takes the place of each folder that Numba would use."""
    install = Install(tmp_path)
    for path in (tmp_path / "cache", install.kernels / "cpu" / "scores" / "__pycache__"):
        path.touch()
    install.environment["XDG_CACHE_HOME"] = str(tmp_path / "cache")
    assert install.run() == (MIDDLE, "compiled")
    assert not list(tmp_path.rglob("*.nbi"))


FIRST_CALL = """
import sys
from seg_lightning_metrics import evaluate

def note_python(event, arguments):
    if event == "subprocess.Popen" and sys.executable in arguments[1]:
        print("started", arguments[1])

sys.addaudithook(note_python)
print(evaluate([[[1, 1, 0, 0, 0]]], [[[0, 0, 0, 1, 1]]], spacing=2, metrics="hd").scalars["hd/1"])
"""


@pytest.mark.slow
def test_compiling_starts_no_other_python(tmp_path):
    """In an embedded Python, `sys.executable` is the host program, which may never end."""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "SEG_METRICS_THREADS": "2"}
    assert subprocess.check_output([sys.executable, "-c", FIRST_CALL], env=environment, text=True) == "6.0\n"
