"""The functions that every back end has, and the choice between the CPU and CUDA back ends."""

from __future__ import annotations

import os
from functools import cache
from typing import TYPE_CHECKING, Protocol, TypeVar, cast

import numpy as np

from ..errors import InputError
from . import fallback
from .types import Array, DecisionRule, DistanceRequest, DistanceSummaries, Histograms, Members, ValueSummary

if TYPE_CHECKING:
    from typing import TypeIs

    import torch

    from .cpu.masks.class_masks import HostMasks
    from .cpu.masks.packing import HostIgnored, HostLabels
    from .cuda.class_masks import DeviceIgnored, DeviceMasks
    from .cuda.packing import DeviceLabels


class PackedLabels(Protocol):
    """A checked batch of label maps, in the form that its back end prefers."""

    @property
    def found(self) -> list[int]:
        """The labels that occur, in rising order, with IGNORED for the ignore label. Label 0 may be left out."""

    @property
    def channels(self) -> int: ...


class Masks(Protocol):
    """A mask for each case and class. Only the back end that made the masks can read them."""

    @property
    def cases(self) -> int: ...

    @property
    def classes(self) -> int: ...


class IgnoredVoxels(Protocol):
    """The voxels that are left out of every mask and histogram."""

    @property
    def counts(self) -> np.ndarray:
        """The number of ignored voxels in each case."""


ArrayT = TypeVar("ArrayT")
LabelsT = TypeVar("LabelsT")
MasksT = TypeVar("MasksT")
IgnoredT = TypeVar("IgnoredT")


class BackendOf(Protocol[ArrayT, LabelsT, MasksT, IgnoredT]):
    """A back end with its own types. Callers use `Backend`, in which those types are hidden.

    Arrays are `(cases, channels, depth, height, width)`, with the spatial axes of length 1 first.
    """

    def summarize_values(self, channels: ArrayT) -> ValueSummary:
        """The range of the values and of their sums over channels. Raises `BadValueError` for NaN."""

    def apply_rule(
        self,
        scores: ArrayT,
        rule: DecisionRule,
        members: Members = (),
        reference: MasksT | None = None,
        ignored: IgnoredT | None = None,
    ) -> tuple[ArrayT, Histograms | None]:
        """Labels (with softmax) or a mask for each channel. With a reference, also the score histograms."""

    def pack_labels(self, labels: ArrayT, ignore: int | None = None, background: bool = False) -> LabelsT:
        """Check and pack labels. Label 0 can be selected later only if `background` is set."""

    def checksums(self, packed: LabelsT) -> list[int]:
        """A checksum of each case's labels. The checksum depends on the back end, but not on the batch."""

    def ignored_voxels(self, packed: LabelsT) -> IgnoredT | None:
        """The voxels that have the ignore label, or None if there are none."""

    def select_masks(
        self, packed: LabelsT, members: Members, ignored: IgnoredT | None = None, exclusive: bool = False
    ) -> MasksT:
        """A mask for each case and class: the union of some labels, or one channel where there are several."""

    def to_host(self, masks: MasksT) -> HostMasks:
        """The masks in the form that the CPU back end and `kernels.host` read."""

    def overlap(self, pred: MasksT, reference: MasksT) -> np.ndarray:
        """The voxels in both masks, in the prediction and in the reference, as `(3, cases, classes)`."""

    def confusion(self, pred: MasksT, reference: MasksT) -> np.ndarray:
        """Rows of (case, reference class, predicted class, voxels), for classes that exclude each other.

        The rows are sorted by case only. Class -1 means "in no mask". Empty cells and the cell (-1, -1) have no row.
        """

    def distances(
        self, pred: MasksT, reference: MasksT, spacing: np.ndarray, request: DistanceRequest
    ) -> DistanceSummaries:
        """Summaries of the distances between each pair of masks, given `(cases, 3)` spacings."""


Backend = BackendOf[Array, PackedLabels, Masks, IgnoredVoxels]


def is_tensor(value: object) -> TypeIs[torch.Tensor]:
    """Whether the value is a tensor. This does not import torch."""
    return hasattr(value, "is_cuda")


@cache
def cpu_backend() -> Backend:
    from . import cpu

    checked: BackendOf[Array, HostLabels, HostMasks, HostIgnored] = cpu  # mypy compares the module with the protocol
    return cast(Backend, checked)


@cache
def _cuda_backend() -> Backend:
    from . import cuda

    checked: BackendOf[torch.Tensor, DeviceLabels, DeviceMasks, DeviceIgnored] = cuda
    return cast(Backend, checked)


@cache
def _problem_with(device: torch.device) -> str | None:
    """Why the CUDA kernels cannot run on the device, or None if they can. Each device is tried once."""
    from .trial import find_problem

    return find_problem(_cuda_backend, device)


@cache
def _default_device() -> torch.device | None:
    """Where backend="cuda" puts arrays that are in host memory."""
    import torch

    if os.environ.get("TRITON_INTERPRET") == "1":
        return torch.device("cpu")
    return torch.device("cuda") if torch.cuda.is_available() else None


def usable_tensor(array: Array) -> torch.Tensor:
    """The values as a tensor of a dtype that torch can compute with. torch has few operations for uint16 to uint64."""
    import torch

    tensor = array if is_tensor(array) else torch.from_numpy(array.copy())
    signed = {torch.uint16: torch.int32, torch.uint32: torch.int64, torch.uint64: torch.int64}
    return tensor.to(signed[tensor.dtype]) if tensor.dtype in signed else tensor


def _in_host_memory(array: Array) -> Array:
    """A tensor becomes a NumPy array, unless it is in half precision."""
    if not is_tensor(array):
        return array
    tensor = array.cpu()
    return tensor if tensor.is_floating_point() and tensor.element_size() < 4 else tensor.numpy()


def _automatic_device(gpus: list[torch.device]) -> torch.device | None:
    if not gpus or not fallback.ask_for(gpus[0]):
        return None
    if problem := _problem_with(gpus[0]):
        fallback.give_up(gpus[0], problem)
        return None
    return gpus[0]


def _required_device(gpus: list[torch.device]) -> torch.device:
    device = gpus[0] if gpus else _default_device()
    if device is None:
        raise InputError("backend='cuda' needs an NVIDIA GPU and Triton. Install them, or use backend='auto'.")
    if problem := _problem_with(device):
        raise InputError(
            f"backend='cuda' is set, but the CUDA kernels cannot run on this GPU ({problem}). They need an NVIDIA GPU, "
            "Triton and a C compiler. Use backend='auto' to score on the CPU instead."
        )
    return device


def choose_backend(name: str, pred: Array, target: Array) -> tuple[Backend, Array, Array]:
    """The back end for "auto", "cpu" or "cuda", and both arrays in its memory.

    "auto" takes the CUDA back end if an array is on a GPU on which the CUDA kernels work.
    """
    gpus = [array.device for array in (pred, target) if is_tensor(array) and array.is_cuda]
    device = None
    if name == "auto":
        device = _automatic_device(gpus)
    elif name == "cuda":
        device = _required_device(gpus)
    if device is None:
        return cpu_backend(), _in_host_memory(pred), _in_host_memory(target)
    return _cuda_backend(), usable_tensor(pred).to(device), usable_tensor(target).to(device)
