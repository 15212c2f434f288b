"""Every code block of the manual runs, and its tables keep up with the code."""

import os
import re
import subprocess
import sys
from pathlib import Path
from typing import get_args

import nibabel
import numpy as np
import pytest
import scenes

from seg_lightning_metrics.metrics import METRICS
from seg_lightning_metrics.options import OPTIONS
from seg_lightning_metrics.options.declarations import Preset

PAGES = [scenes.ROOT / "README.md", *sorted((scenes.ROOT / "docs").glob("*.md"))]


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_blocks_run(page, tmp_path):
    for item in scenes.with_ids(scenes.cases()):
        sides = {
            "predictions": item["image"].argmax(0),
            "other_predictions": item["label"][0].roll(1),
            "labels": item["label"][0],
        }
        for folder, labels in sides.items():
            (tmp_path / folder).mkdir(exist_ok=True)
            nibabel.save(
                nibabel.Nifti1Image(labels.byte().numpy(), np.eye(4)), tmp_path / folder / f"{item['case_id']}.nii"
            )
    (tmp_path / "configs").symlink_to(scenes.ROOT / "configs")
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)
    assert {language for language, _ in blocks} <= {"python", "bash", "yaml", "text"}
    code = {kind: "".join(text for language, text in blocks if language == kind) for kind in ("python", "bash")}
    for text in (text for language, text in blocks if language == "yaml"):
        (tmp_path / text.split()[1]).write_text(text)  # the first line names the file

    # `make` and `pip` would set up an environment, so they are only asked what they would do.
    script = re.sub(r"^make ", f"make --dry-run -C {scenes.ROOT} ", code["bash"], flags=re.MULTILINE)
    script = script.replace("pip install .", f"pip install --dry-run --no-index --no-build-isolation {scenes.ROOT}")
    environment = os.environ | {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "OMP_NUM_THREADS": "1",
    }
    for command in ([sys.executable, "-c", code["python"]], ["bash", "-ec", script]):
        subprocess.run(command, cwd=tmp_path, env=environment, check=True)


@pytest.mark.parametrize(
    ("pages", "names"),
    [
        (["metrics.md", "objects.md"], [name for name in METRICS if METRICS[name].built_in]),
        (["options.md"], OPTIONS),
        (["presets.md"], get_args(Preset)),
    ],
)
def test_each_metric_option_and_preset_is_described(pages, names):
    text = "".join((scenes.ROOT / "docs" / page).read_text("utf-8") for page in pages)
    assert [name for name in names if f"`{name}`" not in text] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
