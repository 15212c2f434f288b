"""Runs the code blocks of a page from top to bottom, as a reader would."""

import io
import os
import re
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path

ROOT = Path(__file__).parents[1]

# `make` and `pip` would set up an environment, so they are only asked what they would do. The demo has its own test.
STAND_INS = {
    "make ": f"make --dry-run -C {ROOT} ",
    "pip install .": f"pip install --dry-run --no-index --no-build-isolation {ROOT}",
    "seg-lightning-metrics demo": "seg-lightning-metrics --help | grep demo",
}


def blocks_of(page):
    """The language and the text of each."""
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def run_python(code, names):
    with redirect_stdout(io.StringIO()) as printed:
        exec(code, names)
    return printed.getvalue()


def run_bash(script):
    for command, stand_in in STAND_INS.items():
        script = re.sub(f"^{re.escape(command)}", stand_in, script, flags=re.MULTILINE)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "OMP_NUM_THREADS": "1"}
    return subprocess.check_output(["bash", "-ec", script], env=environment, encoding="utf-8")


def run(page, folder):
    """An `output` block must be a part of what the block before it has printed. A `text` block is not run."""
    os.chdir(folder)
    names = {"__name__": "__main__"}
    printed = ""
    for language, text in blocks_of(page):
        if language == "python":
            printed = run_python(text, names)
        elif language == "bash":
            printed = run_bash(text)
        elif language == "yaml":
            Path(text.split()[1]).write_text(text)  # the first line names the file
        elif language == "output":
            shown = re.sub(r" +\n", "\n", printed)
            assert text in shown, f"The page shows\n{text}but its code prints\n{shown}"
        else:
            assert language == "text", f"A block of {language!r} would not be run."
