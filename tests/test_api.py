"""What editors, type checkers and help() see of the public names."""

import ast
import inspect
import pydoc
import subprocess
import sys

import pytest
import scenes
import write_api

import seg_lightning_metrics as package
from seg_lightning_metrics.options import OPTIONS
from seg_lightning_metrics.options.signatures import descriptions

ENTRY_POINTS = [
    "evaluate",
    "evaluate_files",
    "SegmentationCallback",
    "SegmentationHandler",
    "SegmentationMetrics",
    "HD95",
]

RIGHT = """
import numpy as np, torch
from pytorch_lightning import Trainer
from seg_lightning_metrics import HD95, SegmentationCallback, SegmentationMetrics, evaluate, evaluate_files
Trainer(callbacks=[SegmentationCallback(classes={"a": [1, 2], "b": 2}, tolerance={"a": 1.5}, spacing_key=False)])
HD95(True, convention="medpy", ignore_index=[254, 255], sync_on_compute=False).compute().item()
SegmentationMetrics(metrics="dice", missing_distance=374).compute()["dice/mean"].item()
evaluate(torch.ones(1, 2, 3), np.ones((1, 2, 3)), spacing=(1, 0.5), case_id=["a"]).scalars["dice/1"] + 1
evaluate_files("a", "b", missing="empty", classes="dataset.json", preset=None)
"""
WRONG = [
    "SegmentationCallback(clases=3)",
    "HD95(convention=7)",
    "HD95(convention='itk')",
    "evaluate_files('a', 'b', missing='nothing')",
    "evaluate(np.ones(1), np.ones(1), threshold='high')",
    "from seg_lightning_metrics import Dise",
]


@pytest.mark.slow
def test_mypy_checks_the_options(tmp_path):
    program = tmp_path / "program.py"
    program.write_text(RIGHT + "\n".join(WRONG))
    command = [
        sys.executable,
        "-m",
        "mypy",
        "--config-file=",
        "--follow-imports=silent",
        "--ignore-missing-imports",
        program,
    ]
    printed = subprocess.run(command, cwd=scenes.ROOT, capture_output=True, text=True).stdout
    lines = {int(line.split(":")[1]) for line in printed.splitlines() if ": error:" in line}
    assert [program.read_text().splitlines()[line - 1] for line in sorted(lines)] == WRONG, printed


@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_help_shows_each_option_with_its_default(name):
    entry_point = getattr(package, name)
    parameters = inspect.signature(entry_point).parameters
    expected = {
        option: declared.default for option, declared in OPTIONS.items() if (name, option) != ("HD95", "metrics")
    }
    assert {option: parameters[option].default for option in expected} == expected
    text = pydoc.plain(pydoc.render_doc(entry_point))
    assert "= 'monai'" in text
    assert [option for option in expected if f"    {option}: " not in entry_point.__doc__] == []


def test_a_subclass_has_its_own_signature():
    class Mine(package.SegmentationCallback):
        def __init__(self, site="a"):
            super().__init__(name=site)

    assert list(inspect.signature(Mine).parameters) == ["site"]


@pytest.mark.parametrize("name", OPTIONS)
def test_the_description_that_editors_show_states_the_default(name):
    assert f"Default: {OPTIONS[name].default!r}" in descriptions()[name]


@pytest.mark.parametrize("name", package.__all__)
def test_each_public_name_is_documented(name):
    value = getattr(package, name)
    assert "Example:" in value.__doc__
    if inspect.isfunction(value) or getattr(value, "__signature__", None):
        assert [one for one in inspect.signature(value).parameters if f"{one}: " not in value.__doc__] == []


def test_type_checkers_see_every_public_name():
    tree = ast.parse(inspect.getsource(package))
    (block,) = [node for node in tree.body if isinstance(node, ast.If)]
    assert sorted(alias.asname for node in block.body for alias in node.names) == sorted(package.__all__)


def test_the_reference_page_is_current():
    assert write_api.PAGE.read_text("utf-8") == write_api.page(), "run `make api`"


@pytest.mark.slow
def test_importing_all_names_needs_no_ignite():
    program = "import sys; sys.modules['ignite'] = None; from seg_lightning_metrics import *; print(Dice.__name__)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "Dice\n"
