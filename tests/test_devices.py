"""The stand-in for a GPU refuses what a card refuses. Otherwise the tests that use it would show nothing."""

import devices
import numpy as np
import pytest
import torch


@pytest.mark.parametrize(
    "mistake",
    [
        lambda tensor: tensor[1:].numpy(),
        lambda tensor: np.asarray(tensor + 1),
        lambda tensor: tensor + torch.ones(3),
        lambda tensor: tensor * np.ones(3),
        lambda tensor: torch.ones(3)[tensor > 0],
        lambda tensor: torch.cat([tensor.new_zeros(1), tensor.cpu()]),
        lambda tensor: tensor.to(torch.uint16) == 1,
        lambda tensor: tensor.double(),
        lambda tensor: torch.ones(3, dtype=torch.float64).to(tensor.device),
        lambda tensor: torch.tensor([0.7], dtype=torch.float64, device=tensor.device),
    ],
)
def test_mistakes_are_refused(mps, mistake):
    mistake(torch.ones(3))
    with pytest.raises((TypeError, RuntimeError), match="mps|MPS|same device"):
        mistake(torch.ones(3, device=mps))


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs Triton's interpreter")
def test_a_kernel_cannot_read_host_memory(gpu):
    from seg_lightning_metrics.kernels import cuda

    labels = torch.tensor([0, 2]).reshape(1, 1, 1, 1, 2)
    assert devices.is_marked(labels.cuda()) and cuda.pack_labels(labels.cuda()).found == [2]
    with pytest.raises(AssertionError, match="host memory"):
        cuda.pack_labels(labels)
