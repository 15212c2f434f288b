"""One pair of files through the engine."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ..classes import Classes, Plan
from ..engine.evaluator import Measured, Scorer
from ..errors import InputError, listed
from ..inputs.batch import Pair
from ..inputs.geometry import NO_SPACING, Geometry, Spacing, parse_spacing
from ..inputs.packing import make_pair, scan_side
from ..inputs.prediction_format import Reading, Side
from ..kernels import cpu
from ..kernels.cpu.masks import Scan, stack
from .align import Aligned, align
from .match import Case
from .read import Structures, read_case
from .volume import Volume


class Findings(NamedTuple):
    """What only all cases together can tell."""

    resampled: bool = False
    pictures: bool = False
    one_sided: tuple[str, ...] = ()  # structures that only one side has a file for


def _relabelled(values: np.ndarray, labels: Mapping[int, int]) -> np.ndarray:
    if len(values) > 1:
        raise InputError("`pred_labels` maps label values, but the prediction has channels. Leave it out.")
    mapped = values.astype(np.promote_types(values.dtype, np.min_scalar_type(max(labels.values()))))
    for old, new in labels.items():
        mapped[values == old] = new
    return mapped


@dataclass
class CaseScorer:
    scorer: Scorer
    geometry: str
    pred_labels: Mapping[int, int]

    def __call__(self, case: Case, order: int) -> tuple[Measured, Findings]:
        reference = read_case(case.reference)
        pred = read_case(case.pred) if case.pred else None
        if isinstance(pred, Volume) and self.pred_labels:
            pred.values = _relabelled(pred.values, self.pred_labels)
        if isinstance(reference, Volume) and not isinstance(pred, dict):
            pair, reading, findings = self._volumes(pred, reference)
        else:
            pair, findings = self._structures({} if pred is None else pred, reference)
            reading = Reading()
        return self.scorer.record(pair, reading, [case.name], [order]), findings

    def _spacing(self, reference: Volume) -> Spacing:
        if (given := self.scorer.options.spacing) is not None:
            return parse_spacing(given, 1)
        return NO_SPACING if (sizes := reference.grid.spacing) is None else Spacing(sizes[None])

    def _binary(self, volume: Volume) -> np.ndarray:
        """A mask of 0 and 255 is the one foreground class, if one is declared and 255 means nothing else."""
        options, values = self.scorer.options, volume.values
        if not options.classes or len(foreground := options.classes.foreground.labels) != 1 or values.dtype.kind == "f":
            return values
        if len(values) > 1 or 255 in (*sum(options.classes.labels, ()), options.ignore_index) or values.max() != 255:
            return values
        return _relabelled(values, {255: foreground[0][0]}) if ((values == 0) | (values == 255)).all() else values

    def _volumes(self, pred: Volume | None, reference: Volume) -> tuple[Pair, Reading, Findings]:
        options, reading = self.scorer.options, Reading.given(self.scorer.options)
        if pred is None:  # as floats, zeros are an empty mask or a probability of 0, whichever the others are
            aligned = Aligned(np.zeros(reference.values.shape, np.float32))
            if (
                len(aligned.values) > 1
                and options.activation != "sigmoid"
                and (reference.values.sum(axis=0) == 1).all()
            ):
                aligned.values[0] = 1  # one-hot, so channel 0 is the background
            reading = reading._replace(pred_type=None)
        else:
            aligned, reference = align(replace(pred, values=self._binary(pred)), reference, self.geometry)
        batch = aligned.batch(self._binary(reference), self._spacing(reference), reading, options)
        findings = Findings(aligned.resampled, reference.picture)
        return make_pair(batch, self.scorer.options), Reading() if pred is None else batch.reading, findings

    def _classes(self, sides: list[Volume | Structures]) -> Classes:
        if declared := self.scorer.options.classes:
            return declared.foreground
        if any(isinstance(side, Volume) for side in sides):
            raise InputError("One side has named structures and the other labels. Give `classes` from name to label.")
        names = {name.casefold(): name for side in sides for name in side}  # type: ignore[union-attr]
        return Classes(tuple(sorted(names.values())), ((1,),) * len(names))

    def _structures(self, pred: Volume | Structures, reference: Volume | Structures) -> tuple[Pair, Findings]:
        """Each mask is packed as soon as it is read, so memory does not grow with the number of structures."""
        options, classes = self.scorer.options, self._classes([pred, reference])
        if not reference:
            raise InputError("The reference's folder holds no masks. Add them, or remove the folder.")
        named = [list(side) for side in (pred, reference) if isinstance(side, dict) and side]
        lists = [list(classes.names), [name for side in named for name in side]] if options.classes else named
        if named and not set.intersection(*({name.casefold() for name in names} for names in lists)):
            raise InputError(f"No structure's name is in both of {' and '.join(map(listed, lists))}. Name them alike.")
        if options.needs_scores or options.ignore_index is not None or options.include_background:
            raise InputError("Named structures have no scores, background or ignore label. Leave out those options.")
        first = reference if isinstance(reference, Volume) else next(iter(reference.values()))()
        geometry = Geometry.of(np.broadcast_to(0, (1, 1, *first.grid.shape)), self._spacing(first))
        resampled, one_sided = False, list[str]()

        def packed(volume: Volume, role: str) -> Scan:
            nonlocal resampled
            aligned, _ = align(volume, first, self.geometry)
            if len(aligned.values) > 1:
                raise InputError(
                    f"The {role} has channels, but the other side has named structures. Give one mask for each."
                )
            resampled |= aligned.resampled
            values = geometry.arrange(aligned.values[None])
            return scan_side(Side(role, values, cpu), values, None, False)

        def scanned(side: Volume | Structures, role: str) -> tuple[Scan, Any]:
            if isinstance(side, Volume):
                scan = packed(side, role)
                if unknown := set(scan.found).difference(*options.classes.labels):  # type: ignore[union-attr]
                    raise InputError(
                        f"The {role} holds unknown labels: {listed(sorted(unknown))}. Add them to `classes`."
                    )
                return scan, classes.labels
            readers, scans = {name.casefold(): read for name, read in side.items()}, []
            for name in classes.names:
                scans.append(packed(readers[name.casefold()](), role) if name.casefold() in readers else empty)
                if name.casefold() not in readers and side:
                    one_sided.append(name)
                if len(scans[-1].found) > 1:
                    raise InputError(
                        f"The {role}'s mask {name} holds the labels {listed(scans[-1].found)}. Save a binary mask."
                    )
                scans[-1].entries[:, 0] = 1
            return stack(scans), tuple((channel,) for channel in range(len(scans))) if len(scans) > 1 else ((1,),)

        empty = cpu.scan(np.zeros((1, 1, *geometry.shape), np.uint8))
        (ours, pred_members), (theirs, members) = scanned(pred, "prediction"), scanned(reference, "reference")
        plan = Plan(classes, pred_members, members, frozenset(), exclusive=False)
        return Pair(cpu, ours, theirs, None, plan, geometry, options), Findings(resampled, False, tuple(one_sided))
