"""For MONAI's engines and bundles, which run on Ignite."""

from __future__ import annotations

from typing import Any

from ignite.metrics import Metric

from ..engine.evaluator import Scorer
from ..engine.processes import Ranks
from ..errors import InputError, suggestion
from ..options import takes_options
from ..report.report import Report
from .adapter import Keys
from .epoch import Epoch, check_keys
from .sampling import Sampling
from .torchmetrics import streaming_options


class SegmentationHandler(Metric):
    """A metric for a `SupervisedEvaluator`, fit to be its `key_val_metric`.

    Its value is the scalar `key`. The other scalars go into `engine.state.metrics` too, and `.report` is the last
    report. The other arguments are those of `SegmentationCallback`.
    """

    @takes_options
    def __init__(
        self,
        key: str = "dice/mean",
        *,
        pred_key: str | None = None,
        target_key: str | None = None,
        spacing_key: str | None = None,
        case_id_key: str | None = None,
        image_key: str | None = None,
        slice_key: str | None = None,
        space: str = "current",
        **options: Any,
    ) -> None:
        self.key, self.space, self.options = key, space, streaming_options(options)
        self.keys = Keys(pred_key, target_key, spacing_key, case_id_key, image_key, slice_key)
        check_keys(self.keys, space)
        self.report: Report | None = None
        super().__init__()

    def reset(self) -> None:
        """`started` begins each epoch afresh."""

    def started(self, engine: Any) -> None:
        ranks = Ranks.current()
        sampling = Sampling(engine.state.dataloader, ranks.size, cycles=False)
        self._epoch = Epoch(Scorer(self.options), sampling, self.keys, self.space, ranks)

    def iteration_completed(self, engine: Any) -> None:
        self.update((engine.state.output, engine.state.batch))

    def update(self, output: tuple[Any, Any]) -> None:
        self._epoch.update(*output, "The engine's iteration")

    def compute(self) -> float:
        self.report = self._epoch.report()
        if self.key not in self.report.scalars:
            raise InputError(
                f"key={self.key!r} is no scalar of the report. {suggestion(self.key, self.report.scalars)}"
            )
        return self.report.scalars[self.key]

    def completed(self, engine: Any, name: str) -> None:
        super().completed(engine, name)
        engine.state.metrics.update(self.report.scalars if self.report else {})
