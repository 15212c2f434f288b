"""From one pair of files to a `CaseBatch`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..classes import Classes
from ..errors import InputError, listed
from ..inputs.batch import CaseBatch, Cases, Sources
from ..inputs.class_mapping import ClassMapping
from ..inputs.geometry import Geometry
from ..inputs.packing import pack_labels
from ..inputs.prediction_format import PredictionFormat
from ..inputs.reader import SPACING_OPTION, ArrayBatch, ArrayReader
from ..inputs.spacing import NO_SPACING, Spacing, parse_spacing
from ..kernels import host
from ..kernels.backend import PackedLabels, cpu_backend
from .align import Aligned, align
from .match import Case
from .read import Structures, read_case
from .volume import Volume

_SOURCES = Sources("files", "files", case_id="file names")


class Findings(NamedTuple):
    """What the report's notes and the check of the labels need to know about a case."""

    resampled: bool = False
    pictures: bool = False
    one_sided: tuple[str, ...] = ()  # structures that only one side has a file for


class LoadedCase(NamedTuple):
    batch: CaseBatch
    findings: Findings
    arrays: ArrayBatch | None = None  # if both sides are single volumes


def relabelled(values: np.ndarray, labels: Mapping[int, int]) -> np.ndarray:
    if len(values) > 1:
        raise InputError("`pred_labels` maps label values, but the prediction has channels. Leave it out.")
    mapped = values.astype(np.promote_types(values.dtype, np.min_scalar_type(max(labels.values()))))
    for old, new in labels.items():
        mapped[values == old] = new
    return mapped


@dataclass
class CaseLoader:
    reader: ArrayReader
    geometry: str
    pred_labels: Mapping[int, int]

    def load(self, case: Case, order: int) -> LoadedCase:
        cases = Cases([case.name], [order], _SOURCES)
        reference = read_case(case.reference)
        pred = read_case(case.pred) if case.pred else None
        if isinstance(pred, Volume) and self.pred_labels:
            pred.values = relabelled(pred.values, self.pred_labels)
        if isinstance(reference, Volume) and not isinstance(pred, dict):
            return self._volumes(pred, reference, cases)
        return self._structures({} if pred is None else pred, reference, cases)

    def _spacing(self, reference: Volume) -> Spacing:
        given = self.reader.settings.options["spacing"]
        if given is not None:
            return parse_spacing(given, 1, SPACING_OPTION)
        sizes = reference.grid.spacing
        return NO_SPACING if sizes is None else Spacing(sizes[None], "the reference's header")

    def _binary(self, volume: Volume) -> np.ndarray:
        """A mask of 0 and 255 is the one foreground class, if one is declared and 255 means nothing else."""
        settings = self.reader.settings
        classes = settings.classes
        values = volume.values
        if not classes or len(classes.foreground.labels) != 1 or values.dtype.kind == "f" or len(values) > 1:
            return values
        if 255 in (*classes.all_labels, *settings.ignored_labels) or values.max() != 255:
            return values
        is_binary = ((values == 0) | (values == 255)).all()
        return relabelled(values, {255: classes.foreground.labels[0][0]}) if is_binary else values

    def _volumes(self, pred: Volume | None, reference: Volume, cases: Cases) -> LoadedCase:
        known = PredictionFormat.given_by(self.reader.settings)
        if pred is None:
            aligned = Aligned(self._empty_prediction(reference))
            known = known._replace(pred_type=None)
        else:
            aligned, reference = align(replace(pred, values=self._binary(pred)), reference, self.geometry)
        arrays = ArrayBatch(
            pred=aligned.values[None],
            reference=self._binary(reference)[None],
            cases=cases,
            spacing=self._spacing(reference),
            spatial_dims=len(reference.grid.shape),
            outside=aligned.outside,
        )
        batch = self.reader.read_one_shape(arrays, known)
        if pred is None:  # it says nothing about the format of the real predictions
            batch.format = PredictionFormat()
        return LoadedCase(batch, Findings(aligned.resampled, reference.picture), arrays)

    def _empty_prediction(self, reference: Volume) -> np.ndarray:
        """As floats, zeros are an empty mask or a probability of 0, whichever the other predictions are."""
        values = np.zeros(reference.values.shape, np.float32)
        could_be_softmax = len(values) > 1 and self.reader.settings.options["activation"] != "sigmoid"
        if could_be_softmax and (reference.values.sum(axis=0) == 1).all():
            values[0] = 1  # one-hot, so channel 0 is the background
        return values

    def _classes(self, sides: list[Volume | Structures]) -> Classes:
        declared = self.reader.settings.classes
        named = [list(side) for side in sides if isinstance(side, dict) and side]
        if not declared and any(isinstance(side, Volume) for side in sides):
            raise InputError("One side has named structures and the other labels. Give `classes` from name to label.")
        all_names = [name for names in named for name in names]
        lists = [list(declared.foreground.names), all_names] if declared else named
        if named and not set.intersection(*({name.casefold() for name in names} for names in lists)):
            raise InputError(f"No structure's name is in both of {' and '.join(map(listed, lists))}. Name them alike.")
        if declared:
            return declared.foreground
        names = sorted({name.casefold(): name for name in all_names}.values())
        return Classes(tuple(names), ((1,),) * len(names))

    def _structures(self, pred: Volume | Structures, reference: Volume | Structures, cases: Cases) -> LoadedCase:
        """Each mask is packed as soon as it is read, so memory does not grow with the number of structures."""
        settings = self.reader.settings
        backend = cpu_backend()
        if not reference:
            raise InputError("The reference's folder holds no masks. Add them, or remove the folder.")
        classes = self._classes([pred, reference])
        if self.reader.needs.scores_for or settings.ignored_labels or settings.include_background:
            raise InputError("Named structures have no scores, background or ignore label. Leave out those options.")
        first = reference if isinstance(reference, Volume) else next(iter(reference.values()))()
        spacing = self._spacing(first)
        geometry = Geometry.of(np.broadcast_to(0, (1, 1, *first.grid.shape)), spacing)
        resampled: list[bool] = []
        one_sided: list[str] = []

        def packed(volume: Volume, role: str) -> PackedLabels:
            aligned, _ = align(volume, first, self.geometry)
            if len(aligned.values) > 1:
                raise InputError(
                    f"The {role} has channels, but the other side has named structures. Give one mask for each."
                )
            resampled.append(aligned.resampled)
            return pack_labels(backend, role, geometry.arrange(aligned.values[None]), with_zero=0 in classes.all_labels)

        def mask_of(side: Structures, name: str, role: str) -> host.Mask | None:
            read = next((read for own, read in side.items() if own.casefold() == name.casefold()), None)
            if read is None:
                one_sided.extend([name] if side else [])
                return None
            labels = packed(read(), role)
            found = [label for label in labels.found if label]
            if len(found) > 1:
                raise InputError(f"The {role}'s mask {name} holds the labels {listed(found)}. Save a binary mask.")
            return host.split_masks(backend.to_host(backend.select_masks(labels, (tuple(found or [1]),))))[0]

        def masks_of(side: Volume | Structures, role: str) -> host.HostMasks:
            if not isinstance(side, Volume):
                return host.join_masks([mask_of(side, name, role) for name in classes.names], geometry.shape)
            labels = packed(side, role)
            unknown = set(labels.found) - (settings.classes or classes).all_labels - {0}
            if unknown:
                raise InputError(f"The {role} holds unknown labels: {listed(sorted(unknown))}. Add them to `classes`.")
            return backend.to_host(backend.select_masks(labels, classes.labels))

        batch = CaseBatch(
            cases=cases._replace(sources=cases.sources._replace(spacing=spacing.source)),
            geometry=geometry,
            mapping=ClassMapping.of_masks(classes, exclusive=False),
            backend=backend,
            pred=masks_of(pred, "prediction"),
            reference=masks_of(reference, "reference"),
            voxels=np.array([np.prod(geometry.shape)]),
        )
        return LoadedCase(batch, Findings(any(resampled), False, tuple(one_sided)))
