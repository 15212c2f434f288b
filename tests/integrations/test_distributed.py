"""Real processes. Every rank must end with the report of one call on the same cases, or with one message."""

import os
import pickle
import re
import shutil
import socket
import subprocess
import sys

import brute
import pytest
import scenes
import torch

from seg_lightning_metrics import Report

HARD_CASES = scenes.PROGRAMS / "hard_cases.py"
pytestmark = [pytest.mark.xdist_group("distributed"), pytest.mark.slow]


def outcomes_in(folder):
    return [pickle.loads(path.read_bytes()) for path in sorted(folder.glob("rank*.pickle"))]


@pytest.fixture(scope="module")
def by_size(tmp_path_factory):
    folders = {ranks: tmp_path_factory.mktemp("ranks") for ranks in (1, 3)}
    for ranks, folder in folders.items():
        scenes.torchrun(ranks, HARD_CASES, folder, cwd=folder)
    return {ranks: outcomes_in(folder) for ranks, folder in folders.items()}


def everywhere(by_size, name):
    return [outcomes[name] for ranks in by_size.values() for outcomes in ranks]


@pytest.mark.parametrize("kind", ["plain", "named"])
def test_each_case_counts_once(by_size, kind, subtests):
    expected = scenes.expected(scenes.with_ids(scenes.cases()) if kind == "named" else scenes.cases(), worst_cases=3)
    for name in (name for name in by_size[1][0] if name.startswith(kind)):
        with subtests.test(name):
            for report in everywhere(by_size, name):
                brute.assert_same_report(report, expected)
                assert report.confusion.equals(expected.confusion)
                if report.results.pictures:
                    brute.assert_same_pictures(report, expected)
    assert len(by_size[3][2]["plain"].results.pictures) >= 3 * len(expected.classes)


@pytest.mark.parametrize(
    ("name", "cases"),
    [
        ("fewer cases than ranks", 1),
        ("objects", 5),
        ("collapsed on one rank", 5),
        ("failing in fit", 5),
        ("crops", 10),
        ("crops with ids of their own", 10),
        ("crops of one item a batch", 10),
        ("labels found on one rank", 4),
        *((f"no ids, {count} cases", count) for count in (1, 2, 3, 4, 6, 7)),
    ],
)
def test_three_processes_give_the_report_of_one(by_size, name, cases):
    alone, *ranked = everywhere(by_size, name)
    assert alone.scalars["cases"] == cases
    for report in ranked:
        brute.assert_same_report(report, alone)


@pytest.mark.parametrize(
    "name",
    ["shuffled", "rounding errors", "crops", "one reference for all", "empty references", "logged by the module"],
)
def test_the_metric_classes_find_padding_without_ids(by_size, name):
    alone, *ranked = everywhere(by_size, f"no ids, {name}")
    assert ranked == [pytest.approx(alone, rel=1e-5, nan_ok=True)] * 3


def test_compute_gathers_every_time(by_size):
    assert set(everywhere(by_size, "computing between updates")) == {
        scenes.expected(scenes.cases()).scalars["hd95/mean"]
    }


def test_cases_lost_to_drop_last_are_reported(by_size):
    for report in everywhere(by_size, "drop_last"):
        assert (report.scalars["cases"], report.notes[0][:36]) == (6, "drop_last=True has left out 1 cases.")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("undecidable stream", "Add a unique 'case_id'"),
        ("undecidable batch sampler", "Add a unique 'case_id'"),
        ("undecidable crops", "Add a unique 'case_id'"),
        ("a data set for each rank", "Add a unique 'case_id'"),
        ("NaN", "On rank 1: Case 4: The prediction holds NaN"),
        ("ranks that disagree", "Set `pred_type`"),
        ("repeats that were pooled", "Give each case to one rank"),
    ],
)
def test_every_rank_raises_one_message(by_size, name, words):
    (message,) = {outcomes[name] for outcomes in by_size[3]}
    assert words in message


@pytest.mark.parametrize(
    ("strategy", "devices"), [("ddp", 2), ("ddp", 3), ("ddp_spawn", 1), ("ddp_spawn", 2), ("ddp_spawn", 3)]
)
def test_lightnings_own_launchers(tmp_path, strategy, devices):
    scenes.torchrun(1, scenes.PROGRAMS / "own_launcher.py", strategy, devices, tmp_path)
    (logged,) = tmp_path.glob("lightning_logs/*/reports/*")
    for folder in (logged, tmp_path / "kept"):
        brute.assert_same_report(Report.load(folder), scenes.expected(scenes.cases()))


def test_two_nodes_that_compile_at_once_from_a_read_only_install(tmp_path):
    """Root writes anywhere, so a file takes the place of each folder that Numba would cache in."""
    package = shutil.copytree(
        scenes.ROOT / "seg_lightning_metrics",
        tmp_path / "site" / "seg_lightning_metrics",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    for init in (package / "kernels" / "cpu").rglob("__init__.py"):
        init.with_name("__pycache__").touch()
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(package.parent), os.environ["PYTHONPATH"]])}
    environment["XDG_CACHE_HOME"] = str(tmp_path / "cache")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nnodes=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    nodes = [
        subprocess.Popen(
            [*launcher, f"--node-rank={node}", HARD_CASES, tmp_path, "plain"], env=environment, cwd=tmp_path
        )
        for node in (0, 1)
    ]
    assert [node.wait(600) for node in nodes] == [0, 0]
    assert list((tmp_path / "cache").rglob("*.nbc"))
    assert len(outcomes_in(tmp_path)) == 2
    for outcome in outcomes_in(tmp_path):
        brute.assert_same_report(outcome["plain"], scenes.expected(scenes.cases()))

    environment["XDG_CACHE_HOME"] = str(package / "py.typed")  # now there is no place at all
    program = (
        "import seg_lightning_metrics as s; print(s.evaluate([[[0, 1]]], [[[1, 1]]], metrics='iou').scalars['iou/1'])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], env=environment, cwd=tmp_path) == b"0.5\n"


def test_a_rank_learns_from_the_others_that_its_values_are_logits(by_size):
    for report in everywhere(by_size, "young on one rank"):
        brute.assert_same_report(report, by_size[1][0]["young, with the type stated"])


def test_a_failed_case_counts_once_although_the_sampler_repeats_it(by_size):
    for report in everywhere(by_size, "failing in fit"):
        assert list(report.failures) == ["case0"]


def test_all_ranks_stop_with_the_name_of_one_checkpoint(by_size):
    for ranks, steps in ((1, 5), (3, 2)):
        (message,) = {outcomes["stopping in fit"] for outcomes in by_size[ranks]}
        assert "case4: The reference holds unknown labels" in message
        path = re.search("ckpt_path='(.*)'", message)[1]
        assert torch.load(path, weights_only=True)["global_step"] == steps
