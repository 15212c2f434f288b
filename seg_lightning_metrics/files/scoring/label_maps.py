"""A case whose prediction and reference are one volume each."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...classes import Classes
from ...errors import InputError, listed
from ...inputs.array_batch import SPACING_OPTION, ArrayBatch
from ...inputs.case_batch import CaseBatch, Cases
from ...inputs.format.prediction_format import PredictionFormat
from ...inputs.reader import ArrayReader
from ...inputs.space.spacing import NO_SPACING, Spacing, parse_spacing
from ...options import Settings
from ..case_names import name_key
from ..grids.align import Aligned, align
from ..layout.case_files import CaseFiles
from ..parts import read_parts
from ..volume import Grid, Volume
from .decoding import FileRules, relabelled
from .greys import looks_like_a_scan, mask_label
from .observations import ArrayKind, Observations

_MANY_CLASSES = 200
_KIND_BY_LABEL: dict[int | None, ArrayKind] = {0: "empty", 1: "mask of 1", 255: "mask of 255", None: "other labels"}


def spacing_of(reference: Volume, settings: Settings) -> Spacing:
    if settings.options["spacing"] is not None:
        return parse_spacing(settings.options["spacing"], 1, SPACING_OPTION)
    sizes = reference.grid.spacing
    return NO_SPACING if sizes is None else Spacing(sizes[None], f"the reference's {reference.spacing_source}")


def background_label(settings: Settings) -> int:
    classes = settings.classes
    return classes.labels[classes.names.index(classes.background)][0] if classes and classes.background else 0


def _empty_prediction(reference: Volume, settings: Settings) -> np.ndarray:
    """The stand-in for a missing prediction. Float zeros fit both masks and probabilities in the other cases."""
    array = np.zeros(reference.array.shape, np.float32)
    if len(array) == 1:
        return array + background_label(settings)
    if settings.options["activation"] != "sigmoid" and (reference.array.sum(axis=0) == 1).all():
        array[0] = 1  # one-hot, so channel 0 is the background
    return array


def _holds_scores(pred: Volume | None, rules: FileRules) -> bool:
    if pred is None or rules.wants_scores:
        return rules.wants_scores
    return len(pred.array) > 1 or (pred.array.dtype.kind == "f" and (pred.array.max() <= 1 or pred.array.min() < 0))


def _onto_header(pred_names: Mapping[int, str], names: Mapping[int, str]) -> dict[int, int]:
    """From the prediction's labels to the reference's of the same name. Any other name gets a new label."""
    labels = {name_key(name): label for label, name in names.items()}
    if labels.keys().isdisjoint(map(name_key, pred_names.values())):
        raise InputError(
            f"The two headers have no name in common: {listed(pred_names.values(), 4)} against "
            f"{listed(names.values(), 4)}. Map the labels with `pred_labels`."
        )
    return {label: labels.get(name_key(name), max(names) + label) for label, name in pred_names.items()}


def _onto_classes(pred_names: Mapping[int, str], settings: Settings) -> dict[int, int]:
    """From the prediction's labels to the declared ones, if its header names every class.

    Its other structures become background.
    """
    classes = settings.classes.foreground if settings.classes else None
    if not classes or any(len(own) > 1 for own in classes.labels):
        return {}
    labels = {name_key(name): own[0] for name, own in zip(classes.names, classes.labels, strict=True)}
    if not labels.keys() <= set(map(name_key, pred_names.values())):
        return {}
    return {label: labels.get(name_key(name), background_label(settings)) for label, name in pred_names.items()}


@dataclass
class LabelMapReader:
    reader: ArrayReader
    rules: FileRules
    all_cases: Sequence[CaseFiles]

    @property
    def settings(self) -> Settings:
        return self.rules.settings

    @cached_property
    def _reader_of_masks(self) -> ArrayReader:
        """The reader for bitmaps to which the threshold has been applied already."""
        return self.reader._replace(settings=self.settings.replace(threshold=None))

    @cached_property
    def _reader_of_scores_for_255(self) -> ArrayReader:
        return self.reader._replace(settings=self.settings.replace(classes=Classes.numbered([0, 255])))

    @cached_property
    def _label_of_references(self) -> int | None:
        """The `mask_label` of the first reference that is not empty. An empty one could be a mask of 1 or of 255."""
        for case in self.all_cases:
            try:
                reference = read_parts(case.reference)
                if not isinstance(reference, Volume):
                    return None
                label = mask_label(self.rules.labels_or_scores(reference, "reference", False, Observations()).array)
            except InputError:
                continue
            if label != 0:
                return label
        return 0

    def read(
        self, pred: Volume | None, reference: Volume, cases: Cases, observations: Observations
    ) -> tuple[CaseBatch, Grid]:
        stored_reference = reference
        reference = self.rules.with_known_axes(reference, pred, "reference")
        pred = pred and self.rules.with_known_axes(pred, stored_reference, "prediction")
        has_scores = _holds_scores(pred, self.rules)
        reference = self.rules.labels_or_scores(reference, "reference", has_scores, observations)
        names: Mapping[int, str] = reference.label_names
        if pred:
            pred = self.rules.labels_or_scores(pred, "prediction", has_scores, observations)
            pred, names = self._numbered_as_the_reference(pred, reference, observations)
            pred = self.rules.mask_beside_ids(pred, has_scores, observations)
        reader = self._reader_of_masks if observations.used_threshold and not has_scores else self.reader

        if self.settings.classes:
            reference = replace(reference, array=self.rules.as_declared(reference.array))
            pred = pred and replace(pred, array=self.rules.as_declared(pred.array))
        elif 255 not in self.settings.ignored_labels and not names:
            pred, reference, reader = self._with_1_and_255_matched(pred, reference, has_scores, reader, observations)

        if pred:
            aligned, reference = align(pred, reference, self.rules.geometry, background_label(self.settings))
            observations.notes.update(reference.notes)
        else:
            aligned = Aligned(_empty_prediction(reference, self.settings))
            reader = reader._replace(settings=reader.settings.replace(pred_type=None))
        spacing = spacing_of(reference, self.settings)
        dims = len(reference.grid.shape)
        arrays = ArrayBatch(aligned.array[None], reference.array[None], cases, spacing, None, dims, aligned.outside)
        batch = reader.read_one_shape(arrays)
        if batch.mapping.discovered and len(batch.classes.names) > _MANY_CLASSES:
            _refuse_scans(pred, reference)
        if pred is None:
            batch.format = PredictionFormat()
        if names and batch.mapping.discovered and self._may_take_names:
            self._name_the_classes(batch, names, observations)
        return batch, reference.grid

    def _numbered_as_the_reference(
        self, pred: Volume, reference: Volume, observations: Observations
    ) -> tuple[Volume, Mapping[int, str]]:
        """The prediction after `pred_labels` or after matching the names in its header, and the name of each label."""
        names = reference.label_names
        if self.rules.pred_labels:
            return replace(pred, array=relabelled(pred.array, self.rules.pred_labels)), names
        if not pred.label_names or self.settings.has_ids:
            return pred, names
        if names:
            mapping = _onto_header(pred.label_names, names)
            names = {mapping[label]: name for label, name in pred.label_names.items()} | names
            observations.matched_by_name = True
        else:
            mapping = _onto_classes(pred.label_names, self.settings)
        if changed := {old: new for old, new in mapping.items() if old != new}:
            observations.notes.add("The prediction's labels were matched by the names in its header")
            pred = replace(pred, array=relabelled(pred.array, changed))
        return pred, names

    def _with_1_and_255_matched(
        self, pred: Volume | None, reference: Volume, has_scores: bool, reader: ArrayReader, observations: Observations
    ) -> tuple[Volume | None, Volume, ArrayReader]:
        """Without `classes`, a mask of 1 and a mask of 255 show one class, which has the reference's label."""
        label = mask_label(reference.array)
        observations.kinds.add(("reference", _KIND_BY_LABEL[label]))
        if pred is None:
            return pred, reference, reader
        if len(pred.array) > 1:
            if label == 255 and len(pred.array) == 2:
                reference = replace(reference, array=relabelled(reference.array, {255: 1}))
            return pred, reference, reader
        pred_label = None if self.rules.wants_scores else mask_label(pred.array)
        if has_scores and pred_label is None:
            if label == 255 or (label == 0 and self._label_of_references == 255):
                reader = self._reader_of_scores_for_255
            return pred, reference, reader
        observations.kinds.add(("prediction", _KIND_BY_LABEL[pred_label]))
        if pred_label and label == 0:
            label = self._label_of_references
        if pred_label and label and pred_label != label:
            observations.matched_1_with_255 = True
            pred = replace(pred, array=np.where(pred.array != 0, np.uint8(label), np.uint8(0)))
            observations.notes.add(f"The prediction's label {pred_label} was taken as the reference's {label}")
        return pred, reference, reader

    @property
    def _may_take_names(self) -> bool:
        """Whether a header may name the classes. An option such as `tolerance={1: 2.0}` needs numbers as names."""
        by_class = (self.settings.tolerance.value, self.settings.class_weights.value)
        return not any(isinstance(given, dict) and all(map(str.isdecimal, given)) for given in by_class)

    def _name_the_classes(self, batch: CaseBatch, names: Mapping[int, str], observations: Observations) -> None:
        classes = batch.classes
        named = tuple(names.get(labels[0], name) for name, labels in zip(classes.names, classes.labels, strict=True))
        batch.mapping = batch.mapping._replace(classes=classes._replace(names=named))
        observations.by_name = True


def _refuse_scans(pred: Volume | None, reference: Volume) -> None:
    for role, volume in (("reference", reference), ("prediction", pred)):
        if volume and looks_like_a_scan(volume):
            raise InputError(
                f"The {role} looks like a scan, with hundreds of values that change from voxel to voxel. Give the "
                "masks in its place. If these are labels, give `classes`."
            )
