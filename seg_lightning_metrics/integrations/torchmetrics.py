"""The metrics as torchmetrics classes."""

import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, ClassVar, NotRequired, Unpack

import numpy as np
import torch
from torch.distributed import ProcessGroup
from torchmetrics import Metric

from ..engine.evaluator import Evaluator
from ..engine.processes import ALONE, Processes
from ..errors import InputError
from ..inputs.array_batch import ArrayBatch
from ..inputs.arrays import Images
from ..options import Options, takes_options
from ..options.declarations import SpacingOption
from ..report.report import Report
from .epoch import streaming_settings
from .sync_function import SyncFunction, SyncFunctionProcesses

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Spacings = SpacingOption | torch.Tensor | Sequence[torch.Tensor] | None
CaseIds = Sequence[str | int] | np.ndarray | torch.Tensor | str | None


class MetricOptions(Options):
    """The shared options, and those of torchmetrics."""

    process_group: NotRequired[ProcessGroup | None]
    sync_on_compute: NotRequired[bool]
    dist_sync_on_step: NotRequired[bool]
    compute_on_cpu: NotRequired[bool]
    compute_with_cache: NotRequired[bool]
    dist_sync_fn: NotRequired[SyncFunction | None]
    distributed_available_fn: NotRequired[Callable[[], bool] | None]


_OF_TORCHMETRICS = MetricOptions.__annotations__.keys() - Options.__annotations__.keys()


def as_tensor(values: object, device: torch.device) -> torch.Tensor:
    """In float64, where the device has it."""
    return torch.tensor(values, dtype=torch.float32 if device.type == "mps" else torch.float64, device=device)


class _RecordsMetric[Value](Metric):
    """Keeps its records outside torchmetrics' states.

    So nothing casts them, `MetricCollection` cannot take two metrics for one, and a process may have no data.
    """

    full_state_update = False
    is_differentiable = False

    def __init__(self, options: dict[str, object]) -> None:
        theirs = {name: options.pop(name) for name in _OF_TORCHMETRICS if name in options}
        theirs.setdefault("compute_with_cache", False)  # a process with a cached value would skip the gather
        super().__init__(**theirs)
        self.settings = streaming_settings(options)
        self.evaluator = Evaluator(self.settings)
        self._own_updates = 0  # torchmetrics may also count updates that this metric never got

    def update(self, pred: Images, target: Images, spacing: Spacings = None, case_id: CaseIds = None) -> None:
        """Add a batch.

        Args:
            pred: Label maps of the shape `(B, *S)` or `(B, 1, *S)`. Or masks, logits or probabilities, `(B, C, *S)`.
            target: The references: label maps or masks, in any of those shapes.
            spacing: The size of a voxel in mm: a number, one for each axis, or `(B, axes)`. By default the option of
                that name, or else the affine of a MONAI `MetaTensor`.
            case_id: A name for each case. A case that was seen before, in any process, counts once.
        """
        self._own_updates += 1
        self.evaluator.update(self._arrays(pred, target, spacing, case_id))

    def forward(self, pred: Images, target: Images, spacing: Spacings = None, case_id: CaseIds = None) -> Value:
        """Add a batch as `update` does, and return the value of that batch alone."""
        parts = self._arrays(pred, target, spacing, case_id).of_one_shape()
        advance = self.evaluator.advance(parts)
        if advance.state.axes_error:  # this batch's value cannot wait for a later batch
            raise InputError(advance.state.axes_error)
        if note := advance.state.reading.note:
            warnings.warn(note, stacklevel=1)
        processes = self._processes(self.dist_sync_on_step)
        alone = Evaluator(self.settings, announce=str, known=advance.state.evidence)
        if processes.size > 1:  # another process may show that this batch must be read in another way
            alone.keep(alone.advance(parts))
        else:
            alone.add(advance.new)
        value = self._value(Report(alone.results(processes, "trial", only_values=True)))
        self.evaluator.keep(advance)
        self._count_updates(1)
        self._forward_cache = value  # type: ignore[assignment]
        return value

    def report(self) -> Report:
        """The `Report` of all batches since the last reset. With several processes, all must call this."""
        return self._report(only_values=False)

    def compute(self) -> Value:
        """The value of all batches since the last reset. With several processes, all must call this."""
        report = self._report(only_values=True)
        for note in report.notes:
            warnings.warn(note, stacklevel=1)
        return self._value(report)

    def reset(self) -> None:
        """Forget all batches."""
        super().reset()
        self._own_updates = 0
        self.evaluator = Evaluator(self.settings)

    def merge_state(self, incoming_state: dict[str, object] | Metric) -> None:
        """Add the cases of another metric that has the same options."""
        is_alike = isinstance(incoming_state, _RecordsMetric) and incoming_state.settings.same_as(self.settings)
        if not isinstance(incoming_state, _RecordsMetric) or not is_alike:
            raise InputError("Only a metric with the same options can be merged. Pass the metric itself.")
        self.evaluator.merge(incoming_state.evaluator)
        self._count_updates(incoming_state.update_count)

    def plot(
        self, val: Value | Sequence[Value] | None = None, ax: "Axes | None" = None
    ) -> tuple["Figure", "Axes | np.ndarray"]:
        """Draw a value, or several values as a line, as every torchmetrics class does.

        Args:
            val: What `forward` or `compute` returned, or a list of those. By default, the result of `compute`.
            ax: The axes to draw in. By default, a new figure.
        """
        return self._plot(val, ax)  # type: ignore[arg-type]

    def _report(self, only_values: bool) -> Report:
        processes = self._processes(self.sync_on_compute)
        processes.gather_results(self._require_all_updates)
        return Report(self.evaluator.results(processes, only_values=only_values))

    def _count_updates(self, count: int) -> None:
        self._update_count += count
        self._own_updates += count
        self._computed = None

    def _require_all_updates(self) -> None:
        """`Running` and compute groups copy torchmetrics' states in place of calling `update`, and there are none."""
        if self.update_count > self._own_updates:
            raise InputError(
                f"{type(self).__name__} keeps a record of each case, which torchmetrics' `Running` and "
                "`compute_groups` cannot copy. In place of `compute_groups`, use SegmentationMetrics(metrics=[...]), "
                "which shares the work. In place of `Running`, call `compute` and `reset` after every few batches."
            )

    def _arrays(self, pred: Images, target: Images, spacing: object, case_id: object) -> ArrayBatch:
        first_case = self.evaluator.cases_seen
        arrays = ArrayBatch.of_arguments(pred, target, spacing, case_id, self.settings, first_case=first_case)
        may_be_padding = self.sync_on_compute and self.distributed_available_fn()
        return arrays._replace(cases=arrays.cases._replace(may_be_padding=True)) if may_be_padding else arrays

    def _processes(self, together: bool) -> Processes:
        if not together or not self.distributed_available_fn():
            return ALONE
        if self.dist_sync_fn is None:
            return Processes.current(self.process_group)
        return SyncFunctionProcesses.of(self.dist_sync_fn, self.process_group, self.device)

    def _value(self, report: Report) -> Value:
        raise NotImplementedError


@takes_options()
class SegmentationMetrics(_RecordsMetric[dict[str, torch.Tensor]]):
    """All the metrics that the options ask for, from one pass over each batch.

    `update` and `forward` take `pred` and `target`, and perhaps `spacing` and `case_id`. `compute` returns a dict
    of float64 tensors, with keys such as `dice/mean` and `dice/liver`, and `report` returns a `Report`. The cases that
    a `DistributedSampler` repeats count once.

    Args:
        **options: See `Options`.
        **kwargs: The standard arguments of a torchmetrics `Metric`, such as `process_group` and `sync_on_compute`.

    Example:
        >>> target = torch.tensor([[[0, 1, 1, 2]]])
        >>> metrics = SegmentationMetrics(classes=["background", "liver", "tumour"], metrics=["dice"])
        >>> metrics.update(torch.tensor([[[0, 1, 1, 0]]]), target)
        >>> {key: value.item() for key, value in metrics.compute().items()}
        {'dice/mean': 0.5, 'dice/liver': 1.0, 'dice/tumour': 0.0, 'cases': 1.0}
    """

    def __init__(self, **options: Unpack[MetricOptions]) -> None:
        super().__init__(dict(options))

    def _value(self, report: Report) -> dict[str, torch.Tensor]:
        return dict(zip(report.scalars, as_tensor(list(report.scalars.values()), self.device), strict=True))


class _OneMetric(_RecordsMetric[torch.Tensor]):
    metric: ClassVar[str]
    higher_is_better = True
    plot_lower_bound = 0.0
    plot_upper_bound: float | None = 1.0
    plot_legend_name = "Class"

    def __init__(self, per_class: bool = False, **options: Unpack[MetricOptions]) -> None:
        if options.pop("metrics", None):
            raise InputError(f"{type(self).__name__} gives one score. For other `metrics`, use SegmentationMetrics.")
        super().__init__({**options, "metrics": [self.metric]})
        self.per_class = per_class
        self._keep_vectors()

    def __setstate__(self, state: dict[str, object]) -> None:
        super().__setstate__(state)
        self._keep_vectors()

    def _keep_vectors(self) -> None:
        """torchmetrics wraps `compute`, and its wrapper would squeeze the vector of a single class to a scalar."""
        if self.per_class:
            del self.compute

    def _value(self, report: Report) -> torch.Tensor:
        mean, by_class = report.means[self.metric]
        return as_tensor(by_class if self.per_class else mean, self.device)


@takes_options(without=["metrics"])
class Dice(_OneMetric):
    """The Dice coefficient: 2 TP / (2 TP + FP + FN), from 0 to 1.

    It is computed for each case and class, then averaged over the cases and over the classes. A class that is in only
    one mask scores 0, and one that is in neither is left out.

    `update` and `forward` take `pred`, as label maps `(B, *S)` or as masks, logits or probabilities `(B, C, *S)`,
    and `target`, as label maps or masks. `compute` returns a float64 tensor.

    Args:
        per_class: Whether to return a vector with each class's score, in place of their mean.
        **options: See `Options`.
        **kwargs: The standard arguments of a torchmetrics `Metric`, such as `process_group` and `sync_on_compute`.

    Example:
        >>> Dice()(torch.tensor([[[0, 1, 1, 1]]]), torch.tensor([[[0, 0, 0, 1]]])).item()
        0.5
    """

    metric = "dice"


@takes_options(without=["metrics"])
class IoU(_OneMetric):
    """The intersection over the union, or Jaccard index: TP / (TP + FP + FN), from 0 to 1.

    It is computed for each case and class, then averaged over the cases and over the classes. For the mIoU of semantic
    segmentation, which pools all voxels, use `SegmentationMetrics(metrics=["iou_pooled"])`.

    `update` and `forward` take `pred`, as label maps `(B, *S)` or as masks, logits or probabilities `(B, C, *S)`,
    and `target`, as label maps or masks. `compute` returns a float64 tensor.

    Args:
        per_class: Whether to return a vector with each class's score, in place of their mean.
        **options: See `Options`.
        **kwargs: The standard arguments of a torchmetrics `Metric`, such as `process_group` and `sync_on_compute`.

    Example:
        >>> IoU(per_class=True)(torch.tensor([[[1, 1, 2, 0]]]), torch.tensor([[[1, 0, 2, 0]]])).tolist()
        [0.5, 1.0]
    """

    metric = "iou"


@takes_options(without=["metrics"])
class HD95(_OneMetric):
    """The 95th percentile Hausdorff distance, in mm where a spacing is known. Lower is better.

    Each point of one mask's surface has a distance to the other surface. By default, HD95 is the larger of the 95th
    percentiles of the two directions, as in MONAI. A class that is in only one mask scores `missing_distance`.

    `update` and `forward` take `pred`, as label maps `(B, *S)` or as masks, logits or probabilities `(B, C, *S)`,
    `target`, as label maps or masks, and perhaps `spacing`. `compute` returns a float64 tensor.

    Args:
        per_class: Whether to return a vector with each class's score, in place of their mean.
        **options: See `Options`.
        **kwargs: The standard arguments of a torchmetrics `Metric`, such as `process_group` and `sync_on_compute`.

    Example:
        >>> HD95()(torch.tensor([[[1, 0, 0, 0]]]), torch.tensor([[[0, 0, 0, 1]]]), spacing=(1.0, 0.5)).item()
        1.5
    """

    metric = "hd95"
    higher_is_better = False
    plot_upper_bound = None


@takes_options(without=["metrics"])
class AUC(_OneMetric):
    """The area under the ROC curve of the voxels, for each class against the rest, from 0 to 1.

    It is the chance that a voxel of the class has a higher score than another voxel, with ties counting half. It comes
    from fine bins of the log-odds, so its memory does not grow with the number of voxels.

    `update` and `forward` take `pred`, as logits or probabilities `(B, C, *S)`, and `target`, as label maps or masks.
    `compute` returns a float64 tensor.

    Args:
        per_class: Whether to return a vector with each class's score, in place of their mean.
        **options: See `Options`.
        **kwargs: The standard arguments of a torchmetrics `Metric`, such as `process_group` and `sync_on_compute`.

    Example:
        >>> AUC()(torch.tensor([[[[-2.0, 1.5, -0.5, 3.0]]]]), torch.tensor([[[0, 0, 1, 1]]])).item()
        0.75
    """

    metric = "auc"
