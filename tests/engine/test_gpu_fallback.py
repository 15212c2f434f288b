"""Failures of the CUDA back end after its trial: on a card if there is one, and otherwise on its strict stand-in."""

import subprocess
import sys
import weakref

import brute
import numpy as np
import pytest
import torch

from seg_lightning_metrics import InputError, SegmentationMetrics, evaluate
from seg_lightning_metrics.kernels import backend as backends
from seg_lightning_metrics.kernels.backend import choose_backend, cpu_backend
from seg_lightning_metrics.kernels.fallback import falling_back_to_cpu

SPACING = (0.7, 1.6)
TARGET = np.stack([brute.blobs(seed, (7, 12), classes=2) for seed in range(3)])
LOGITS = brute.noisy_logits(0, TARGET, classes=2)
EXPECTED = [
    brute.scores(pred == 1, target == 1, SPACING) for pred, target in zip(LOGITS.argmax(1), TARGET, strict=True)
]


def update(metrics, case, device):
    pred, target = (torch.tensor(array[case : case + 1]).to(device) for array in (LOGITS, TARGET))
    metrics.update(pred, target, spacing=SPACING, case_id=[f"case{case}"])


def assert_right(report, cases):
    assert report.cases["case"].tolist() == [f"case{case}" for case in range(cases)]
    for metric in ("dice", "hd95"):
        assert report.cases[metric].tolist() == pytest.approx([one[metric] for one in EXPECTED[:cases]])


@pytest.mark.slow
def test_any_launch_of_a_later_batch_may_run_out_of_memory(gpu, launches, caplog):
    first = SegmentationMetrics()
    update(first, 0, gpu)
    before = launches.count
    update(first, 1, gpu)
    launches_of_a_batch = launches.count - before
    assert launches_of_a_batch > 5
    for successes in range(launches_of_a_batch):
        metrics = SegmentationMetrics()
        update(metrics, 0, "cpu")
        launches.fail(torch.cuda.OutOfMemoryError(f"Tried to allocate {successes} GiB"), after=successes)
        before = launches.count
        update(metrics, 1, gpu)
        assert launches.count - before == successes + 1
        assert_right(metrics.report(), cases=2)
    (message,) = caplog.messages
    assert "too little free memory" in message


@pytest.mark.parametrize(
    ("error", "words", "is_tried_again"),
    [
        (torch.cuda.OutOfMemoryError(), "too little free memory", True),
        (RuntimeError("Triton Error [CUDA]: out of memory"), "too little free memory", True),
        (RuntimeError("CUDA error: too many resources\nFor debugging consider..."), "too many resources", False),
        (AssertionError(), "AssertionError", False),
    ],
)
def test_only_a_lack_of_memory_is_tried_again(gpu, launches, caplog, error, words, is_tried_again):
    metrics = SegmentationMetrics()
    update(metrics, 0, gpu)
    launches.fail(error, after=3)
    update(metrics, 1, gpu)
    before = launches.count
    update(metrics, 2, gpu)
    update(metrics, 1, gpu)  # a repeat, perhaps on the other back end
    assert (launches.count > before) == is_tried_again
    assert_right(metrics.report(), cases=3)
    (message,) = caplog.messages
    assert words in message


def test_a_trial_may_run_out_of_memory(gpu, launches, caplog):
    backends._problem_with.cache_clear()
    metrics = SegmentationMetrics()
    launches.fail(torch.cuda.OutOfMemoryError())
    update(metrics, 0, gpu)
    assert launches.count == 1
    update(metrics, 1, gpu)
    assert launches.count > 1 and len(caplog.messages) == 1
    assert_right(metrics.report(), cases=2)


def test_the_cuda_back_end_raises_if_it_was_asked_for(gpu, launches, caplog):
    launches.fail(RuntimeError("no such kernel"))
    with pytest.raises(RuntimeError, match="no such kernel"):
        update(SegmentationMetrics(backend="cuda"), 0, gpu)
    assert not caplog.messages


@pytest.mark.parametrize(
    ("error", "on_a_gpu", "tries"), [(InputError, True, 1), (KeyError, True, 2), (KeyError, False, 1)]
)
def test_the_gpu_is_not_blamed_for_other_errors(gpu, caplog, error, on_a_gpu, tries):
    tensor = torch.zeros(1, device=gpu)
    given = tensor if on_a_gpu else tensor.cpu()
    chosen = []

    def work():
        chosen.append(choose_backend("auto", given, given)[0])
        raise error

    with pytest.raises(error):
        falling_back_to_cpu(lambda: falling_back_to_cpu(work))
    assert len(chosen) == tries and not caplog.messages
    assert choose_backend("auto", tensor, tensor)[0] is not cpu_backend()


def test_the_failed_try_has_freed_its_memory_before_the_second(gpu):
    tensor = torch.zeros(1, device=gpu)
    buffers = weakref.WeakValueDictionary()

    def work():
        if choose_backend("auto", tensor, tensor)[0] is cpu_backend():
            return len(buffers)
        buffers["large"] = buffer = tensor.clone()
        raise torch.cuda.OutOfMemoryError(f"after {buffer.numel()} values")

    assert falling_back_to_cpu(work) == 0


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_card_that_is_really_full(gpu, caplog):
    target = torch.zeros(1, 200, 400, 500, dtype=torch.uint8, device=gpu)
    target[0, 10:20, 30:50, 60:90] = 1
    pred = target.roll(3, dims=3)
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(1e-6)  # a limit of this process's allocator only
    try:
        found = evaluate(pred[:, None], target[:, None], spacing=(2, 1, 0.5), metrics="dice hd").scalars
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert (found["dice/1"], found["hd/1"]) == pytest.approx((0.9, 1.5))
    assert "too little free memory" in caplog.text


@pytest.mark.slow
def test_arrays_are_scored_without_torch():
    program = """
import sys
from seg_lightning_metrics import evaluate

assert evaluate([[[1, 1, 0]]], [[[0, 1, 1]]], metrics="dice").scalars["dice/1"] == 0.5
assert "seg_lightning_metrics.kernels.fallback" in sys.modules and "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
