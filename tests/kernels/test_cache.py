"""The disk cache of the CPU kernels. Each call is a new process, on a copy of the package that may be edited."""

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

    def call(self, dtype="float64", largest_file=None, change_to_numba=""):
        command = [sys.executable, "-c", change_to_numba + PROGRAM, dtype, str(largest_file)]
        value, origin = subprocess.check_output(command, cwd=self.folder, env=os.environ | self.environment).split()
        return int(value), origin.decode()

    def edit(self, name, old, new):
        path = self.kernels / name
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    def cached(self):
        return sorted(path for path in (self.folder / "cache").rglob("*") if path.is_file())


@pytest.fixture
def install(tmp_path):
    install = Install(tmp_path)
    assert install.call() == (MIDDLE, "compiled")
    return install


@pytest.mark.slow
def test_an_edit_in_another_file_reaches_the_kernel(install):
    assert install.call() == (MIDDLE, "loaded")
    install.edit("cpu/jit/float_math.py", "BINS // 2", "BINS // 4")
    assert install.call() == (MIDDLE // 2, "compiled")
    install.edit("types.py", "BINS = 1 << 18", "BINS = 1 << 17")
    assert install.call() == (MIDDLE // 4, "compiled")
    assert len(install.cached()) == 1  # old code is replaced, so the cache does not grow


@pytest.mark.slow
def test_a_full_disk_neither_stops_scoring_nor_revives_old_code(install):
    (code,) = install.cached()
    size = code.stat().st_size
    install.edit("cpu/jit/float_math.py", "BINS // 2", "BINS // 4")
    assert install.call(largest_file=0) == (MIDDLE // 2, "compiled")
    assert install.call(largest_file=size // 2) == (MIDDLE // 2, "compiled")
    assert code.stat().st_size == size // 2
    assert install.call() == (MIDDLE // 2, "compiled")


@pytest.mark.parametrize("damage", ["cut short", "one bit of code"])
@pytest.mark.slow
def test_a_damaged_cache_is_replaced(install, damage):
    (path,) = install.cached()
    content = bytearray(path.read_bytes())
    if damage == "cut short":
        del content[len(content) // 2 :]
    else:
        content[len(content) // 8] ^= 1
    path.write_bytes(content)
    assert install.call() == (MIDDLE, "compiled")
    assert install.call() == (MIDDLE, "loaded")


@pytest.mark.slow
def test_code_for_another_dtype_is_not_run(install):
    (for_float64,) = install.cached()
    install.call("float32")
    (for_float32,) = set(install.cached()) - {for_float64}
    shutil.copy(for_float32, for_float64)
    assert install.call() == (MIDDLE, "compiled")


def test_no_folder_can_be_written(tmp_path):
    """Root writes anywhere, so a file takes the place of each folder that Numba would use."""
    install = Install(tmp_path)
    for path in (tmp_path / "cache", install.kernels / "cpu" / "scores" / "__pycache__"):
        path.touch()
    install.environment["XDG_CACHE_HOME"] = str(tmp_path / "cache")
    assert install.call() == (MIDDLE, "compiled")
    assert not list(tmp_path.rglob("*.nbc"))


# What a later Numba might do to the private parts that the cache uses. Numba's own modules have imported them by then.
CHANGES_TO_NUMBA = {
    "a class is renamed": "del caching.CompileResultCacheImpl",
    "the base class is renamed": "import numba.core.ccallback, numba.np.ufunc.ufuncbuilder; del caching.NullCache",
    "a class needs another argument": "caching.CompileResultCacheImpl.__init__ = lambda self, function, new: None",
    "methods are removed": "caching.CompileResultCacheImpl.rebuild = caching.CompileResultCacheImpl.reduce = None",
    "other methods are called": """
from numba.core.dispatcher import Dispatcher
source = textwrap.dedent(inspect.getsource(Dispatcher.compile)).replace("_overload(sig", "_code(sig")
exec(source, vars(inspect.getmodule(Dispatcher)), changed := {})
Dispatcher.compile = changed["compile"]
caching.NullCache.load_code = caching.NullCache.save_code = lambda *arguments: None
""",
}


@pytest.mark.parametrize("change", CHANGES_TO_NUMBA)
@pytest.mark.slow
def test_a_change_in_numba_only_turns_the_cache_off(install, change):
    program = f"import inspect, textwrap\nfrom numba.core import caching\n{CHANGES_TO_NUMBA[change]}"
    before = {path: path.read_bytes() for path in install.cached()}
    install.edit("cpu/jit/float_math.py", "BINS // 2", "BINS // 4")
    assert install.call(change_to_numba=program) == (MIDDLE // 2, "compiled")
    assert {path: path.read_bytes() for path in install.cached()} == before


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


@pytest.mark.slow
def test_the_error_without_the_compiler_names_the_variable():
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    done = subprocess.run([sys.executable, "-c", FIRST_CALL], env=environment, capture_output=True, text=True)
    assert "NUMBA_DISABLE_JIT is set" in done.stderr.splitlines()[-1]


@pytest.mark.slow
def test_float16_on_a_cpu_that_cannot_convert_it(tmp_path):
    program = """
import numpy as np
from seg_lightning_metrics.kernels.cpu import summarize_values
print(*summarize_values(np.float16([-1.5, 3]).reshape(1, 1, 1, 1, 2))[:2])
"""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_CPU_NAME": "generic"}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment, text=True) == "-1.5 3.0\n"
