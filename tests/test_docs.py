"""Every code block of the manual runs, and its tables keep up with the code."""

import multiprocessing
import re
import shutil
from concurrent.futures import ProcessPoolExecutor
from typing import get_args

import manual_pages
import pytest
import sample_data
import scenes
import torch

from seg_lightning_metrics.metrics import METRICS
from seg_lightning_metrics.options import OPTIONS
from seg_lightning_metrics.options.declarations import Preset

README = scenes.ROOT / "README.md"
PAGES = [README, *sorted((scenes.ROOT / "docs").rglob("*.md"))]


def name_of(page):
    return page.relative_to(scenes.ROOT).as_posix()


def links_of(page):
    """The file and the anchor of each."""
    links = re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8"))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in links]


@pytest.fixture(scope="module")
def reader():
    """One process for all pages, which imports torch once. It keeps their metrics and seeds away from other tests."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), torch.set_num_threads, [1]) as process:
        yield process


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sample")
    sample_data.write(folder)
    return folder


@pytest.mark.slow
@pytest.mark.xdist_group("manual")
@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_the_code_blocks_run(page, reader, sample, tmp_path):
    shutil.copytree(sample, tmp_path, dirs_exist_ok=True)
    for folder in ("configs", "docs"):
        (tmp_path / folder).symlink_to(scenes.ROOT / folder)
    reader.submit(manual_pages.run, page, tmp_path).result()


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


def test_the_readme_lists_every_page():
    listed = {target for target, _ in links_of(README)}
    assert [name_of(page) for page in PAGES[1:] if page.resolve() not in listed] == []


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for target, anchor in links_of(page):
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
