"""A metric for MONAI's engines and bundles, which run on Ignite."""

from collections.abc import Sequence
from typing import Literal, Unpack
from weakref import WeakKeyDictionary

from ignite.engine import Engine
from ignite.metrics import Metric

from ..engine.evaluator import Evaluator
from ..engine.plan import plan_for
from ..engine.processes import Processes
from ..errors import InputError, suggestion
from ..inputs.arrays import is_array, is_case_list
from ..options import Options, takes_options
from ..report.report import Report
from .adapter import Keys, Step
from .epoch import Epoch, Space, StepOptions, key_list
from .sampling import Sampling

_handlers_by_engine: WeakKeyDictionary[Engine, list["SegmentationHandler"]] = WeakKeyDictionary()


@takes_options()
class SegmentationHandler(Metric):
    """Scores the output of a MONAI `SupervisedEvaluator` or another Ignite engine. It needs `pytorch-ignite`.

    Its value is one of the report's scalars, so it can be the evaluator's `key_val_metric`. The other scalars go into
    `engine.state.metrics` too. If two handlers of one engine share a metric, its keys start with the names under
    which they are attached, as in `regions/dice/mean`.

    Args:
        key: The scalar that is its value.
        pred_key: A dotted path to the prediction, in the engine's output or its batch.
        target_key: The same for the reference.
        spacing_key: The same for the spacing. False means that there is none.
        case_id_key: The same for the case id. False means that there is none.
        image_key: The same for the scan, to be drawn in the pictures of the `worst_cases`.
        slice_key: The same for the index of a 2D slice. If it is set, slices are stacked and scored as volumes.
        metadata_keys: Entries of the batch that are kept with each case, such as its site.
        space: With 'original', predictions are scored against the reference's file, on that file's grid.
        upsample: Whether logits or probabilities that are smaller than the reference are resized to it, linearly.
        **options: See `Options`.

    Attributes:
        report: The `Report` of the last run, or None.

    Example:
        >>> import torch
        >>> engine = Engine(lambda engine, batch: batch["image"] > 0)
        >>> SegmentationHandler(metrics=["dice"]).attach(engine, "mean_dice")
        >>> batch = {"image": torch.tensor([[[1, 1, 1, 0]]]), "label": torch.tensor([[[1, 0, 0, 0]]])}
        >>> engine.run([batch]).metrics["mean_dice"]
        0.5
    """

    def __init__(
        self,
        key: str = "dice/mean",
        *,
        pred_key: str | None = None,
        target_key: str | None = None,
        spacing_key: str | Literal[False] | None = None,
        case_id_key: str | Literal[False] | None = None,
        image_key: str | None = None,
        slice_key: str | None = None,
        metadata_keys: Sequence[str] | None = None,
        space: Space = "current",
        upsample: bool = False,
        **options: Unpack[Options],
    ) -> None:
        keys = Keys(pred_key, target_key, spacing_key, case_id_key, image_key, slice_key, key_list(metadata_keys))
        self.key = key
        self.step_options = StepOptions.checked(options, keys, space, upsample)
        self.report: Report | None = None
        self._epoch: Epoch | None = None
        super().__init__()

    def reset(self) -> None:
        """Forget all batches."""
        self._epoch = None

    def update(self, output: tuple[object, object]) -> None:
        """Add a batch, given as (the engine's output, its batch) or as (prediction, reference)."""
        returned, batch = output
        if is_array(batch) or (is_case_list(batch) and is_case_list(returned)):
            batch = {"target": batch}
        self._current_epoch().update(Step.of(returned, batch, "The engine's iteration"))

    def compute(self) -> float:
        """The scalar `key` of all batches since the last reset. With several processes, all must call this."""
        self.report = self._current_epoch().report()
        if self.key not in self.report.scalars:
            raise InputError(
                f"key={self.key!r} is not a scalar of the report. {suggestion(self.key, self.report.scalars)}"
            )
        return self.report.scalars[self.key]

    def started(self, engine: Engine) -> None:
        handlers = _handlers_by_engine.setdefault(engine, [])
        if self not in handlers:
            handlers.append(self)
        self.reset()
        self._current_epoch(engine.state.dataloader)

    def iteration_completed(self, engine: Engine) -> None:
        self._current_epoch().update(Step.of(engine.state.output, engine.state.batch, "The engine's iteration"))

    def completed(self, engine: Engine, name: str) -> None:
        super().completed(engine, name)
        others = [handler for handler in _handlers_by_engine.get(engine, []) if handler is not self]
        shared = {metric.name for other in others for metric in plan_for(other.step_options.settings).metrics}
        for key, value in self.report.scalars.items() if self.report else ():
            is_shared = key.partition("/")[0] in shared
            engine.state.metrics[f"{name}/{key}" if is_shared else key] = value

    def _current_epoch(self, loader: object = None) -> Epoch:
        if self._epoch is None:
            processes = Processes.current()
            evaluator = Evaluator(self.step_options.settings)
            self._epoch = Epoch(self.step_options, evaluator, Sampling(loader, processes.size), processes)
        return self._epoch
