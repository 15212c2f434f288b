"""Find the prediction, reference, spacing and case ids in a step's output and its batch."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from pathlib import PurePath
from typing import NamedTuple

import numpy as np

from ...errors import InputError
from ...files.case_names import case_name, is_image
from ...inputs.array_batch import SPACING_OPTION, ArrayBatch, count_cases, parse_ids
from ...inputs.arrays import is_array
from ...inputs.case_batch import Cases, Sources
from ...inputs.space.affines import SOURCE as AFFINE_SOURCE
from ...inputs.space.collate_padding import CollatePadding
from ...inputs.space.image_metadata import ImageMetadata, read_metadata
from ...inputs.space.spacing import NO_SPACING, Spacing, SpacingSource, parse_spacing
from ...options import Settings
from ...options.checks import as_lists
from .found_spacing import FoundSpacing, read_entry, unnamed_floats
from .loader import LoaderFacts
from .lookup import Keys, Part, Step, dotted, several_candidates
from .prediction import full_resolution, prediction_source, read_output
from .reference import IMAGE_NAMES, Choice, ReferenceChooser, Verdict, batch_candidates
from .upsampling import at_reference_size

__all__ = ["AdaptedBatch", "BatchAdapter", "Keys", "Step"]

_FILE_NAMES = "file names"


class AdaptedBatch(NamedTuple):
    arrays: ArrayBatch  # the cases do not have their order and keys yet
    ids: list[str] | None
    ids_are_given: bool  # and not taken from file names, which the crops of one image share
    metadata: list[ImageMetadata] | None  # the reference's, unless the step has moved the reference
    slice_numbers: list[str]
    rival: AdaptedBatch | None = None  # see `Choice.rival`


class BatchAdapter:
    """Reads the batches of one loader in one epoch."""

    def __init__(self, keys: Keys, settings: Settings, loader: object, upsample: bool, verdict: Verdict) -> None:
        self.upsample = upsample
        self.keys = keys
        self.settings = settings
        self.loader = LoaderFacts.of(loader)
        self.chooser = ReferenceChooser(keys, verdict)

    def read(self, step: Step, restore: Callable[[object], object]) -> AdaptedBatch:
        """`restore` undoes a cast of the batch to half precision."""

        def restored(part: Part) -> Part:
            return part._replace(value=restore(part.value))

        choice = self.chooser.choose(step, *read_output(step, self.keys), restored)
        rival = choice.rival and self._adapted(step, choice.rival, restored)
        return self._adapted(step, choice, restored)._replace(rival=rival)

    def count_references(self, batch: object) -> int:
        """The number of cases in a batch that no step has seen."""
        step = Step.of(None, batch, "")
        key = self.keys.target_key
        is_in_batch = key is not None and not dotted(key).startswith("output.")
        candidates = [step.find(str(key), "target_key")] if is_in_batch else batch_candidates(step)
        if not candidates:
            raise InputError("The padding of a batch with several rows for one item is unknown. Add a 'case_id'.")
        return count_cases(candidates[0].images)

    def _adapted(self, step: Step, choice: Choice, restored: Callable[[Part], Part]) -> AdaptedBatch:
        choice = choice._replace(pred=full_resolution(choice.pred, choice.reference, self.upsample))
        reference = choice.reference.images
        pred = at_reference_size(choice.pred.images, reference, self.upsample)
        pred_source = prediction_source(step, choice.pred) + (", upsampled" if self.upsample else "")
        image = None if self.keys.image_key is None else step.find(self.keys.image_key, "image_key").images
        count = count_cases(reference)
        metadata, choice = self._metadata(step, choice, count)
        padding = CollatePadding.find(metadata, self.loader.pads)
        if padding:
            pred = padding.remove_from(pred, "prediction")
            reference = padding.remove_from(reference, "reference")
            image = None if image is None else padding.remove_from(image, "image")
            metadata = padding.metadata

        ids, id_source, ids_are_given = self._ids(step, metadata, count)
        sources = Sources(pred_source, choice.reference.source, case_id=id_source)
        columns = {key: _values_by_case(step.find(key, "metadata_keys"), count) for key in self.keys.metadata_keys}
        cases = Cases(ids or [None] * count, range(count), sources, metadata=columns)
        spacing = self._spacing(step, choice, metadata, restored)
        arrays = ArrayBatch(pred, reference, cases, spacing, image, _dims_of_scans(step, choice))
        numbers = (
            [] if self.keys.slice_key is None else parse_ids(step.find(self.keys.slice_key, "slice_key").value, count)
        )
        return AdaptedBatch(arrays, ids, ids_are_given, metadata if choice.move == "none" else None, numbers)

    def _metadata(self, step: Step, choice: Choice, count: int) -> tuple[list[ImageMetadata] | None, Choice]:
        """The step's reference has its own metadata only if the step has changed its affine along with it."""
        own = read_metadata(choice.reference.value, count)
        if choice.loaded is None:
            return own, choice
        loaded_count = count_cases(choice.loaded.images)
        loaded = own if choice.loaded is choice.reference else read_metadata(choice.loaded.value, loaded_count)
        old_style = step.in_batch(f"{choice.loaded.name}_meta_dict")
        if old_style and not (loaded and (loaded[0].file or loaded[0].file_affine is not None)):
            loaded = read_metadata(old_style.value, loaded_count) or loaded
        if own and loaded and choice.move != "none" and _has_moved(own[0], loaded[0]):
            return own, choice._replace(move="none")
        if loaded_count != count:  # the step has made cases of slices, or the reverse
            return loaded and loaded[:1] * count, choice._replace(move="resized")
        return loaded or own, choice

    def _spacing(
        self, step: Step, choice: Choice, metadata: list[ImageMetadata] | None, restored: Callable[[Part], Part]
    ) -> SpacingSource:
        count = count_cases(choice.reference.images)
        loaded = choice.loaded or choice.reference

        def entry_of(part: Part) -> Spacing:
            batch_part = step.in_batch(part.name)
            is_the_batchs = part.path[0] == "batch" or (batch_part is not None and batch_part.value is part.value)
            return read_entry(
                restored(part), count, is_the_batchs and is_array(loaded.images), self.loader.usual_collate
            )

        if self.settings.options["spacing"] is not None:
            return parse_spacing(self.settings.options["spacing"], 1, SPACING_OPTION)
        if self.keys.spacing_key is False:
            return NO_SPACING
        affine_key = _affine_key(step, loaded)
        loaded_shape = tuple(loaded.images[0].shape)  # type: ignore[index,union-attr]
        from_metadata = FoundSpacing(None, "", metadata, affine_key, choice.move, loaded_shape)
        if self.keys.spacing_key == AFFINE_SOURCE and metadata:
            return from_metadata._replace(trusts_affine=True)
        if self.keys.spacing_key is not None:
            chosen = step.find(self.keys.spacing_key, "spacing_key")
            if chosen.key == affine_key:
                return from_metadata._replace(trusts_affine=True)
            if chosen.path[0] == "batch" and choice.move == "reordered":  # the entry follows the batch's axes
                return from_metadata._replace(entry=entry_of(chosen), entry_key=chosen.key, metadata=None)
            return entry_of(chosen)

        returned = step.in_output("spacing")
        in_batch = step.in_batch("spacing")
        is_new = returned and (in_batch is None or as_lists(returned.value) != as_lists(in_batch.value))
        if returned and is_new and (in_batch or choice.move != "none"):  # the step has corrected it
            return entry_of(returned)
        entry = in_batch or returned
        if metadata and metadata[0].from_torchio and self.loader.has_default_affines:
            metadata = None
        if entry is None and not metadata and not step.unnamed_parts[2:]:
            return NO_SPACING
        return from_metadata._replace(
            entry=entry_of(entry) if entry else None,
            entry_key=entry.key if entry else "",
            metadata=metadata,
            unnamed_floats=unnamed_floats(step, count),
        )

    def _ids(self, step: Step, metadata: list[ImageMetadata] | None, count: int) -> tuple[list[str] | None, str, bool]:
        """The ids, where they came from, and whether they were given as ids."""
        key = self.keys.case_id_key
        if key is False:
            return None, Sources._field_defaults["case_id"], False
        has_files = metadata is not None and all(case.file for case in metadata)
        if key is None:
            part = step.in_output("case_id") or step.in_batch("case_id") or _unnamed_ids(step, count)
        else:
            part = None if key == _FILE_NAMES and has_files else step.find(key, "case_id_key")
        if part:
            ids = _names(part, count)
            source = part.source
        elif metadata and has_files:
            ids = [case_name(PurePath(str(case.file))) for case in metadata]
            source = _FILE_NAMES
        else:
            return None, Sources._field_defaults["case_id"], False
        if metadata and self.keys.slice_key is None and all(case.patch is not None for case in metadata):
            ids = [f"{name}[{case.patch}]" for name, case in zip(ids, metadata, strict=True)]
        return ids, source, part is not None


def _has_moved(own: ImageMetadata, loaded: ImageMetadata) -> bool:
    if own.affine is None or loaded.affine is None or own.file != loaded.file:
        return False
    is_default = (own.affine == np.eye(len(own.affine))).all() and own.file_affine is None
    return not is_default and not np.array_equal(own.affine, loaded.affine)


def _affine_key(step: Step, loaded: Part) -> str:
    old_style = step.in_batch(f"{loaded.name}_meta_dict")
    holder = old_style if old_style and loaded.child("affine").value is None else loaded
    return holder.child("affine").key


def _names(part: Part, count: int) -> list[str]:
    """A file's path gives its case's name, so that its folders stay private."""
    paths = [(name, PurePath(name)) for name in parse_ids(part.value, count)]
    return [case_name(path) if path.is_absolute() or is_image(path) else name for name, path in paths]


def _unnamed_ids(step: Step, count: int) -> Part | None:
    """Text that follows the image and the reference in a tuple."""
    texts = [
        part
        for part in step.unnamed_parts[2:]
        if isinstance(part.value, list | tuple) and part.value and isinstance(part.value[0], str)
    ]
    if len({tuple(_names(part, count)) for part in texts}) > 1:
        raise several_candidates("the case id", "case_id_key", texts)
    return texts[0] if texts else None


def _dims_of_scans(step: Step, choice: Choice) -> int | None:
    """The batch's scans show whether a reference of four axes is (B, C, H, W) or (B, D, H, W)."""
    reference = choice.reference.images
    scans = [part.images for part in [*map(step.in_batch, IMAGE_NAMES), *step.unnamed_parts[:1]] if part]
    if not scans or not is_array(scans[0]) or not is_array(reference) or reference.ndim != 4:
        return None
    scan = scans[0]
    if scan.ndim == 5 and scan.shape[2:] == reference.shape[1:]:
        return 3
    has_other_channels = scan.ndim == 4 and scan.shape[1] != reference.shape[1] and scan.shape[1] in (1, 3)
    return 2 if has_other_channels and scan.shape[2:] == reference.shape[2:] else None


def _values_by_case(part: Part, count: int) -> Sequence[object]:
    """Text, numbers and None, which a report can save."""
    values = as_lists(part.value)
    is_simple = isinstance(values, list) and all(isinstance(one, str | int | float | None) for one in values)
    if not isinstance(values, list) or not is_simple or len(values) != count:
        raise InputError(f"{part.source} does not hold one number or text for each case. Correct `metadata_keys`.")
    return [None if isinstance(value, float) and not math.isfinite(value) else value for value in values]
