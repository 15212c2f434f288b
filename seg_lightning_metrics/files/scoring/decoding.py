"""From the array that a file stores to the labels or the probabilities that the array stands for."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ...errors import InputError, listed
from ...options import Settings
from ..grids.align import GeometryChoice
from ..volume import Volume, grid_without_position
from .greys import greys_in, is_grey_bitmap, mask_label, stray_greys
from .observations import Observations, Role


def relabelled(array: np.ndarray, labels: Mapping[int, int]) -> np.ndarray:
    """The array with new labels. All labels are replaced at once, so two labels can be swapped."""
    if len(array) > 1:
        raise InputError("`pred_labels` maps label values, but the prediction has channels. Leave it out.")
    dtype = np.promote_types(array.dtype, np.min_scalar_type(max(labels.values())))
    if array.dtype == np.uint8 and len(labels) > 2:
        lookup = np.arange(256, dtype=dtype)
        for old, new in labels.items():
            lookup[old : old + 1] = new
        return lookup[array]
    mapped = array.astype(dtype)
    for old, new in labels.items():
        mapped[array == old] = new
    return mapped


@dataclass(frozen=True)
class FileRules:
    """The options that say how the files of a case are read, and what their arrays mean."""

    settings: Settings
    threshold_given: bool
    geometry: GeometryChoice
    pred_labels: Mapping[int, int]
    skip_missing: bool  # a structure that the reference lacks was not annotated

    @property
    def declared_labels(self) -> frozenset[int]:
        classes = self.settings.classes
        return frozenset(self.settings.ignored_labels).union(classes.all_labels if classes else ())

    @property
    def wants_scores(self) -> bool:
        return self.settings.options["pred_type"] in ("probabilities", "logits")

    def with_known_axes(self, volume: Volume, other: Volume | None, role: Role) -> Volume:
        """Decide whether the pages of a TIFF are slices or channels. Writers often name that axis wrongly."""
        if not volume.is_bitmap or len(volume.grid.shape) != 3 or len(volume.array) > 1:
            return volume
        dims = self.settings.options["spatial_dims"]
        other_shape = other.grid.shape if other and other.stack_of == "slices" else ()
        if dims == 2 or other_shape == volume.grid.shape[1:]:
            grid = grid_without_position(volume.grid.shape[1:], volume.pixel_size)
            return replace(volume, array=volume.array[0], grid=grid, stack_of="slices")
        if dims == 3 or volume.stack_of == "slices" or len(other_shape) == 3:
            return volume
        if volume.stack_of == "times":
            raise InputError(
                f"The {role} is a TIFF of {volume.grid.shape[0]} time frames. Save each frame in a file of its own. "
                "If they are in fact slices, set spatial_dims=3."
            )
        pages = [own.array for own in (volume, other) if own]
        if any(own.dtype.kind != "f" and mask_label(own) is None for own in pages):  # channels would be masks
            return volume
        raise InputError(
            f"The {role} is a TIFF that calls its {volume.grid.shape[0]} pages channels, as tifffile does by default. "
            "Set spatial_dims=2 if they are channels, or spatial_dims=3 if they are slices."
        )

    def labels_or_scores(self, volume: Volume, role: Role, beside_scores: bool, observations: Observations) -> Volume:
        """Decode a file's array. With `beside_scores`, the prediction holds scores and the threshold is for them."""
        observations.notes.update(volume.notes)
        observations.in_bitmaps |= volume.is_bitmap
        if role == "prediction" and self.settings.options["pred_type"] == "probabilities":
            return self._probabilities(volume, observations)
        if len(volume.array) > 1:
            return self._channels(volume, role)
        if is_grey_bitmap(volume) and (volume.lossy or not self.settings.has_ids):
            return self._greys(volume, role, beside_scores, observations)
        return volume

    def _probabilities(self, volume: Volume, observations: Observations) -> Volume:
        array = volume.array
        if array.dtype.kind != "u" or array.itemsize > (2 if volume.is_bitmap else 1):
            return volume
        highest = np.iinfo(array.dtype).max
        observations.notes.add(f"The prediction's values were divided by {highest}, to give probabilities")
        if top := array.max():
            observations.kinds.add(("prediction", "erased" if top == 1 else "soft"))
        return replace(volume, array=array / np.float32(highest))

    def _channels(self, volume: Volume, role: Role) -> Volume:
        array = volume.array
        if role == "prediction" and (self.wants_scores or array.dtype.kind == "f"):
            return volume
        highest = array.max()
        if highest <= 1 or highest in self.settings.ignored_labels or highest != np.rint(highest):
            return volume
        if highest == 255 and mask_label(array.reshape(1, -1)) == 255:
            return replace(volume, array=(array > 0).view(np.uint8))
        raise InputError(
            f"The {role} has {len(array)} volumes with labels up to {highest:g}, like the frames of a time series. "
            "A fourth axis must hold a mask or a probability for each class. Save each frame in a file of its own."
        )

    def _greys(self, volume: Volume, role: Role, beside_scores: bool, observations: Observations) -> Volume:
        declared = self.declared_labels
        classes = self.settings.classes
        if volume.palette and classes and not declared.issuperset(greys_in(volume)):
            volume = self._by_palette_index(volume, observations)
        stray = [grey for grey in stray_greys(volume) if grey not in declared]
        is_soft = volume.lossy or bool(stray)
        has_one_class = not classes or len(classes.foreground.names) == 1
        if is_soft and not (self.threshold_given and has_one_class):
            cause = "lossy compression, as in a JPEG" if volume.lossy else "JPEG compression, resizing or soft scores"
            found = f" (such as {listed(stray[:4])})" if stray else ""
            remedy = "Set threshold=0.5 (--threshold 0.5) to make one mask of it."
            if not has_one_class:
                remedy = "With several classes they cannot be undone, so save the original labels as PNG."
            elif role == "prediction":
                remedy += " If they are probabilities, set pred_type='probabilities'."
            raise InputError(f"The {role} has stray greys{found} from {cause}. {remedy}")
        if is_soft:
            return self._above_threshold(volume, role, observations, is_soft)
        if not self.threshold_given or beside_scores or not has_one_class:
            return volume
        observations.used_threshold = True
        if mask_label(volume.array) is not None or (classes and declared.issuperset(greys_in(volume))):
            return volume
        return self._above_threshold(volume, role, observations, is_soft)

    def _by_palette_index(self, volume: Volume, observations: Observations) -> Volume:
        """Take the indices of a palette as the labels, if the palette has one rising grey for each declared label."""
        greys = list(volume.palette)
        if greys != sorted(greys) or self.declared_labels != set(range(len(greys))):
            return volume
        observations.notes.add("The labels are the indices of a palette of greys, as `classes` has them")
        return replace(volume, array=relabelled(volume.array, {grey: index for index, grey in enumerate(greys)}))

    def _above_threshold(self, volume: Volume, role: Role, observations: Observations, is_soft: bool) -> Volume:
        """The greys above the threshold as a mask of 0 and 255, like the clean masks among the other files."""
        threshold = self.settings.threshold
        mask = volume.array > threshold * 255
        ignored = np.isin(volume.array, self.settings.ignored_labels) if not is_soft else False
        observations.used_threshold = True
        observations.notes.add(f"The {role}'s greys above {threshold * 255:g} of 255 were taken as its mask")
        observations.kinds.add((role, "soft" if is_soft or mask.any() else "erased"))
        return replace(volume, array=np.where(ignored, volume.array, mask * np.uint8(255)), lossy=False)

    def mask(self, volume: Volume, role: Role, observations: Observations) -> Volume:
        """The file of one structure, with any fractions in it compared with the threshold."""
        volume = self.labels_or_scores(volume, role, False, observations)
        is_wanted = self.threshold_given or (role == "prediction" and self.wants_scores)
        if volume.array.dtype.kind != "f" or not (volume.fractional or is_wanted):
            return volume
        observations.used_threshold = True
        threshold = self.settings.threshold
        if mask_label(volume.array) is None:
            if volume.array.min() < 0 or volume.array.max() > 1.001:
                return volume  # labels or logits, which are refused later
            observations.notes.add(f"The {role}'s fractions above {threshold:g} were taken as its masks")
        return replace(volume, array=volume.array > threshold)

    def mask_beside_ids(self, pred: Volume, has_scores: bool, observations: Observations) -> Volume:
        """With instances='ids', a threshold says that the prediction is a mask. The engine is given booleans."""
        if not (self.settings.has_ids and self.threshold_given):
            return pred
        label = mask_label(pred.array)
        if has_scores and (self.wants_scores or not label):  # floats of only 0 and 1 are a mask too
            return pred
        if label is None:
            raise InputError(
                "With instances='ids', `threshold` says that the predictions are masks, but this one holds several "
                "ids. Leave `threshold` out."
            )
        observations.used_threshold = True
        return replace(pred, array=pred.array > 0)

    def as_declared(self, array: np.ndarray) -> np.ndarray:
        """A mask of 0 and 255 is the one foreground class, if one is declared and 255 means nothing else."""
        classes = self.settings.classes
        if not classes or len(classes.foreground.names) != 1 or 255 in self.declared_labels or self.settings.has_ids:
            return array
        return relabelled(array, {255: classes.foreground.labels[0][0]}) if mask_label(array) == 255 else array
