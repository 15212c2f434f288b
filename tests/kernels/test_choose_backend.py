"""The choice of a back end. Without a GPU, a tensor pretends to be on one, and Triton's interpreter runs the trial."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from seg_lightning_metrics.errors import InputError
from seg_lightning_metrics.kernels import backend as backends
from seg_lightning_metrics.kernels import fallback, trial
from seg_lightning_metrics.kernels.backend import choose_backend, cpu_backend

pytest.importorskip("triton", minversion="3.4")
cuda = pytest.importorskip("seg_lightning_metrics.kernels.cuda")


class OnACard(torch.Tensor):
    is_cuda = True


@pytest.fixture
def labels(monkeypatch):
    """A tensor on a GPU that has not been tried yet."""
    values = torch.tensor([0, 1, 1, 2]).reshape(1, 1, 1, 1, 4)
    backends._problem_with.cache_clear()
    monkeypatch.setattr(fallback, "_given_up", set())
    yield values.cuda() if torch.cuda.is_available() else values.as_subclass(OnACard)
    backends._problem_with.cache_clear()


def break_kernel(monkeypatch, module, name, error):
    """Make each launch of one kernel fail. The list that is returned grows with each attempt."""
    attempts = []

    def fail(**arguments):
        attempts.append(name)
        raise error

    kernel = getattr(sys.modules[f"{cuda.__name__}.{module}"], name)
    monkeypatch.setitem(vars(kernel), "run", fail)  # `setattr` would leave the class's method behind on the kernel
    return attempts


def assert_falls_back(labels, caplog, cause):
    for _ in range(2):
        backend, pred, _ = choose_backend("auto", labels, labels)
        assert backend is cpu_backend()
        assert backend.pack_labels(pred).found == [1, 2]
    (message,) = caplog.messages
    assert cause in message and "CPU kernels are used" in message
    with pytest.raises(InputError, match=f"{cause}.*backend='auto'"):
        choose_backend("cuda", labels, labels)


def test_a_working_gpu_is_used_and_tried_once(labels, caplog, monkeypatch):
    backend, _, target = choose_backend("auto", labels, np.zeros(labels.shape))
    assert backend is cuda and target.device == labels.device
    attempts = break_kernel(monkeypatch, "nearest", "search", RuntimeError())
    assert choose_backend("cuda", labels, labels)[0] is cuda
    assert not attempts and not caplog.messages


def test_the_cpu_is_chosen_without_a_trial(labels):
    assert choose_backend("cpu", labels, labels)[0] is cpu_backend()
    assert choose_backend("auto", torch.zeros(1), np.zeros(1))[0] is cpu_backend()
    assert backends._problem_with.cache_info().misses == 0


@pytest.mark.parametrize(
    ("module", "name", "error"),
    [
        ("value_summary", "_summarize_block", RuntimeError("Failed to find C compiler")),
        ("deciding", "_label_and_count", ValueError("at 12:4:\n    some source\n    ^\nunsupported type")),
        ("nearest", "search", RecursionError("maximum recursion depth exceeded")),
    ],
)
def test_a_kernel_that_cannot_compile(labels, caplog, monkeypatch, module, name, error):
    attempts = break_kernel(monkeypatch, module, name, error)
    assert_falls_back(labels, caplog, f"{type(error).__name__}: {str(error).splitlines()[-1]}")
    assert len(attempts) == 1


def test_a_kernel_that_gives_wrong_numbers(labels, caplog, monkeypatch):
    summarize = sys.modules[f"{cuda.__name__}.distance_summaries"]._summarize_surface
    monkeypatch.setitem(vars(summarize), "run", lambda **arguments: None)
    assert_falls_back(labels, caplog, "wrong distance")


def test_without_triton(labels, caplog, monkeypatch):
    monkeypatch.setattr(trial, "find_spec", lambda name: None)
    assert_falls_back(labels, caplog, "Triton is not installed")


def test_nothing_is_compiled_for_an_old_card(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (6, 1))
    assert "6.1, and they need 7.0" in trial.find_problem(pytest.fail, torch.device("cuda", 0))


def test_a_lack_of_memory_is_not_remembered(labels, monkeypatch):
    with monkeypatch.context() as patch:
        break_kernel(patch, "packing", "_find_labels", torch.OutOfMemoryError())
        with pytest.raises(torch.OutOfMemoryError):
            choose_backend("auto", labels, labels)
    assert choose_backend("auto", labels, labels)[0] is cuda


@pytest.mark.slow
def test_a_real_failure_of_triton_is_reported_once():
    """With its interpreter off, Triton cannot launch a kernel on a tensor in host memory."""
    program = """
import sys
from seg_lightning_metrics.kernels.backend import choose_backend, cpu_backend

assert not {"numba", "torch", "triton"} & set(sys.modules)
import torch

tensor = torch.zeros(1).as_subclass(type("OnACard", (torch.Tensor,), {"is_cuda": True}))
assert all(choose_backend("auto", tensor, tensor)[0] is cpu_backend() for _ in range(2))
"""
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("CPU kernels are used") == 1
