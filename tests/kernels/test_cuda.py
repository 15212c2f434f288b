"""What only the Triton kernels must do. The tests beside this file run them through the `backend` fixture."""

import json
import os
import subprocess
import sys
import warnings
from pathlib import Path

import brute
import numpy as np
import pytest
import torch

from seg_lightning_metrics import SegmentationMetrics, evaluate
from seg_lightning_metrics.kernels.backend import choose_backend, cpu_backend

triton = pytest.importorskip("triton", minversion="3.4")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def test_every_kernel_compiles_for_ampere_and_hopper(monkeypatch, tmp_path):
    from seg_lightning_metrics.kernels import cuda
    from seg_lightning_metrics.kernels.cuda.launching import launch

    launches = []

    def recording(kernel, programs, warps=1, **arguments):
        assert sorted(arguments) == sorted(kernel.arg_names)
        tensors = {name: value for name, value in arguments.items() if torch.is_tensor(value)}
        launches.append(
            {
                "module": kernel.fn.__module__,
                "kernel": kernel.fn.__name__,
                "warps": warps,
                "dtypes": {name: str(value.dtype).removeprefix("torch.") for name, value in tensors.items()},
                "scalars": {name: value for name, value in arguments.items() if name not in tensors},
            }
        )
        launch(kernel, programs, warps, **arguments)

    for name, module in list(sys.modules.items()):
        if name.startswith(f"{cuda.__name__}.") and hasattr(module, "launch"):
            monkeypatch.setattr(module, "launch", recording)
    target = torch.tensor(brute.blobs(0, (2, 4, 5))[None])
    logits = torch.tensor(brute.noisy_logits(0, target.numpy()))
    evaluate(logits, target.long(), backend="cuda")
    monkeypatch.setattr(sys.modules[f"{cuda.__name__}.distance_summaries"], "_FEW_POINTS", 0)
    evaluate(
        logits.half().softmax(1), target, metrics="hd assd auc", convention="deepmind", ignore_index=2, backend="cuda"
    )
    evaluate(
        logits.bfloat16()[:, :2, ..., 1:],
        target[..., 1:].float(),
        classes={"a": [1, 2], "b": 2},
        convention="simpleitk",
        backend="cuda",
    )

    sources = "".join(path.read_text() for path in Path(cuda.__file__).parent.glob("*.py"))
    assert len({one["kernel"] for one in launches}) == sources.count("  launch(")
    (tmp_path / "launches.json").write_text(json.dumps(launches))
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    program = Path(__file__).parents[1] / "programs" / "compile_kernels.py"
    subprocess.run([sys.executable, program, tmp_path / "launches.json"], env=environment, check=True)


@pytest.mark.parametrize("dtype", ["uint16", "uint32", "uint64"])
def test_unsigned_arrays_keep_their_high_labels(dtype):
    pred, target = ((brute.blobs(seed, (7, 12), classes=2)[None] == 1).astype(dtype) * 40_000 for seed in (0, 1))
    found = evaluate(pred, target, metrics="tp", case_id=["a"], backend="cuda").scalars
    assert found["tp/40000"] == np.count_nonzero(pred & target) > 0


def scene(classes, shape=(40, 90, 110)):
    target = torch.tensor(brute.blobs(0, shape, classes, 3)[None]).cuda()
    noise = torch.randn(1, classes, *shape, device="cuda", generator=torch.Generator("cuda").manual_seed(0))
    return noise + 4 * torch.nn.functional.one_hot(target.long(), classes).movedim(-1, 1), target


@needs_gpu
def test_the_card_passes_the_trial():
    """Otherwise the tests below would compare the CPU kernels with themselves."""
    tensor = torch.zeros(1, device="cuda")
    assert choose_backend("auto", tensor, tensor)[0] is not cpu_backend()


@needs_gpu
@pytest.mark.parametrize("convention", ["monai", "medpy", "deepmind", "simpleitk"])
def test_results_repeat_and_equal_the_hosts(convention):
    options = {
        "metrics": "tp fp tn hd hd95 assd nsd auc",
        "convention": convention,
        "spacing": (2.5, 0.7, 0.7),
        "tolerance": 1.4,
    }
    logits, target = scene(5)
    first = evaluate(logits, target, **options)
    torch.use_deterministic_algorithms(True)
    try:
        brute.assert_same_report(evaluate(logits, target, **options), first)
    finally:
        torch.use_deterministic_algorithms(False)
    host = evaluate(logits, target, backend="cpu", **options)
    assert first.cases[["tp", "fp", "tn"]].equals(host.cases[["tp", "fp", "tn"]])
    np.testing.assert_allclose(first.cases["nsd"], host.cases["nsd"], rtol=1e-10)
    np.testing.assert_allclose(first.cases.iloc[:, 2:], host.cases.iloc[:, 2:], rtol=1e-6)


@needs_gpu
def test_synchronisations_do_not_grow_with_the_classes():
    counts = []
    for classes in (3, 40):
        logits, target = scene(classes)
        evaluate(logits, target)
        torch.cuda.set_sync_debug_mode("warn")
        try:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                evaluate(logits, target)
        finally:
            torch.cuda.set_sync_debug_mode("default")
        counts.append(sum("called a synchronizing" in str(warning.message) for warning in caught))
    assert 0 < counts[0] == counts[1] < 20


@needs_gpu
def test_device_memory_stays_flat():
    logits, target = scene(5)
    metrics = SegmentationMetrics()
    held = []
    for _ in range(5):
        metrics.update(logits, target)
        metrics.compute()
        held.append(torch.cuda.memory_allocated())
    assert len(set(held)) == 1


@needs_gpu
def test_offsets_past_two_to_the_31():
    target = torch.zeros(1, 1100, 1400, 1400, dtype=torch.uint8, device="cuda")
    target[0, -3:, -9:, -20:] = 1
    logits = torch.zeros(1, 2, *target.shape[1:], dtype=torch.float16, device="cuda")
    logits[0, 1] = -2.5
    logits[0, 1, -3:, -9:, -22:-2] = 2.5
    found = evaluate(logits, target, spacing=(1, 1, 0.5), metrics="tp tn hd auc").scalars
    assert (found["tp/1"], found["tn/1"], found["hd/1"]) == (27 * 18, target.numel() - 27 * 22, 1)
    assert found["auc/1"] == pytest.approx(0.95)


@needs_gpu
def test_millions_of_surface_points():
    pred, target = torch.rand(2, 1, 130, 200, 210, device="cuda") < 0.45
    options = {"spacing": (2, 0.9, 0.8), "metrics": "hd hd95 assd"}
    np.testing.assert_allclose(
        *(evaluate(pred, target, backend=one, **options).cases.iloc[:, 2:] for one in ("cuda", "cpu")), rtol=1e-6
    )


@needs_gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_any_strides_on_the_card(dtype):
    logits, target = scene(4)
    views = [lambda x: x[..., 3:, ::2, 5:-1], lambda x: x.transpose(-1, -3)]
    for view in views:
        for scores in (logits.to(dtype), logits.to(dtype).contiguous(memory_format=torch.channels_last_3d)):
            found, host = (evaluate(view(scores), view(target), backend=one).cases for one in ("auto", "cpu"))
            assert found["dice"].equals(host["dice"])
            np.testing.assert_allclose(found[["hd95", "auc"]], host[["hd95", "auc"]], rtol=1e-6)
