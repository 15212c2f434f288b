"""One loader's pass through the engine, for the Lightning callback and the MONAI handler alike."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..engine.evaluator import Scorer
from ..engine.processes import Ranks
from ..engine.slices import Stacker
from ..errors import InputError
from ..inputs.geometry import parse_spacing
from ..report.report import Report
from .adapter import Finder, Keys, batch_target
from .sampling import Sampling


def check_keys(keys: Keys, space: str) -> None:
    if space not in ("current", "original"):
        raise InputError(f"space={space!r} is not valid. Choose 'current' or 'original'.")
    if keys.slice_key is not None and (space == "original" or keys.image_key is not None):
        raise InputError("`slice_key` does not go with space='original' or `image_key`. Leave one of them out.")


class Epoch:
    """Bad input on one rank is kept until the end, where every rank can be told of it."""

    def __init__(
        self, scorer: Scorer, sampling: Sampling, keys: Keys, space: str, ranks: Ranks, whole: bool = True
    ) -> None:
        self.scorer, self.sampling, self.keys, self.space, self.ranks = scorer, sampling, keys, space, ranks
        self.stacker = None if keys.slice_key is None else Stacker(scorer, whole)
        self.fault: Exception | None = None

    def update(self, output: Any, batch: Any, step: str, restore: Callable[[Any], Any] = lambda value: value) -> None:
        try:
            if not self.fault:
                self._update(output, batch, step, restore)
        except Exception as error:
            if self.ranks.size == 1:
                raise
            self.fault = error

    def _update(self, output: Any, batch: Any, step: str, restore: Callable[[Any], Any]) -> None:
        options = self.scorer.options
        measures = any(
            metric.statistic in ("distances", "lesions") or metric.unit == "volume"
            for metric in options.metrics_for(False)
        )
        found = Finder(output, batch, self.keys, step, restore).find(measures and options.spacing is None)
        if options.spacing is not None:
            found.spacing = parse_spacing(options.spacing, 1)
        order, distinct = self.sampling.next_batch(found, lambda one: len(batch_target(one, self.keys)))
        if not order:
            return
        found = found.first(len(order)) if len(order) < len(found.target) else found
        if self.stacker:
            if found.ids is None:
                raise InputError("`slice_key` needs each slice's patient. Add a 'case_id', or set `case_id_key`.")
            self.stacker.update(found.pred, found.target, found.spacing, found.ids, found.slices)
        elif self.space == "original":
            from .original import update_on_original_grid

            update_on_original_grid(self.scorer, found, order, distinct)
        else:
            details = {"order": order, "distinct": distinct, "image": found.image}
            self.scorer.update(found.pred, found.target, found.spacing, found.ids, **details)

    def _raise_fault(self) -> None:
        if self.fault:
            raise self.fault
        if self.stacker and self.stacker.whole and self.sampling.lost:
            raise InputError(f"drop_last=True has lost {self.sampling.lost} slices. Set it to False.")

    def report(self) -> Report:
        """Every rank must call this, once."""
        self.ranks.share(self._raise_fault)
        report = Report((self.stacker or self.scorer).results(self.ranks))
        if self.sampling.lost:
            report.notes.append(
                f"drop_last=True has left out {self.sampling.lost} cases. Set it to False to score all."
            )
        return report
