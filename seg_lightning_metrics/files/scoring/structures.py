"""A case of which at least one side has a mask for each named structure. Such masks may overlap."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ...classes import Classes
from ...errors import InputError, listed
from ...inputs.case_batch import CaseBatch, Cases
from ...inputs.class_mapping import ClassMapping
from ...inputs.masking import pack_labels
from ...inputs.space.geometry import Geometry
from ...kernels import host
from ...kernels.backend import cpu_backend
from ...kernels.types import MAX_LABEL, Members
from ..case_names import name_key
from ..grids import relations
from ..grids.align import EXTENDED, GeometryChoice, align, is_blank, on_grid
from ..layout.case_files import CaseFiles, Parts
from ..parts import Masks
from ..read import stored_structure_names
from ..volume import Grid, KnownGrid, Structures, Volume
from .decoding import FileRules, relabelled
from .greys import has_several_labels
from .label_maps import spacing_of
from .observations import Observations, Role


def _names_in(parts: Parts) -> list[str]:
    return [
        name for part in parts for name in ([part.structure] if part.structure else stored_structure_names(part.path))
    ]


def structure_spellings(cases: Sequence[CaseFiles], rules: FileRules) -> dict[str, str]:
    """The structures of all cases by `name_key`, each as the first reference spells it. Only headers are read."""
    references = {name_key(name): name for case in reversed(cases) for name in _names_in(case.reference)}
    preds = {name_key(name): name for case in reversed(cases) for name in _names_in(case.pred)}
    declared = rules.settings.classes
    classes = {name_key(name): name for name in declared.foreground.names} if declared else {}
    first, second = (classes, preds | references) if classes else (preds, references)
    if first and second and first.keys().isdisjoint(second):
        raise InputError(
            f"No structure's name is in both of {listed(first.values())} and {listed(second.values())}. Name them "
            "alike. If these files are not structures, give the masks with a pattern such as '{case}/mask.nii.gz'."
        )
    return references if rules.skip_missing and references else preds | references


def _already_read(volume: Volume) -> Callable[[], Volume]:
    return lambda: volume


def _label_of_each(volume: Volume, classes: Classes, declared: Classes | None) -> Members:
    """The labels of each class in a label map. The header counts first, as `classes` may number the other side."""
    by_key = {name_key(name): (label,) for label, name in volume.label_names.items()}
    fallbacks = classes.labels if declared else ((MAX_LABEL,),) * len(classes.names)  # a label that no voxel has
    return tuple(by_key.get(name_key(name), own) for name, own in zip(classes.names, fallbacks, strict=True))


@dataclass
class _Packer:
    """Packs masks on one grid, and works out the grid that holds all masks."""

    grid: Grid
    first: Volume  # the mask from which the grid comes
    geometry: Geometry
    geometry_choice: GeometryChoice
    observations: Observations
    needed: Grid = field(init=False)

    def __post_init__(self) -> None:
        self.needed = self.grid

    def array_of(self, volume: Volume, partner: Volume | None = None) -> np.ndarray | None:
        """The volume's array on the grid, in the kernels' order. None for a blank file, or if the grid is too small."""
        if is_blank(volume):
            return None
        if not self.grid.placed:
            volume = replace(volume, grid=volume.grid._replace(placed=False))
            partner = None
        aligned, partner = align(volume, partner or self.first, self.geometry_choice)
        self.observations.notes.update(partner.notes)
        array = aligned.filled(0)
        if self.grid.placed and not relations.is_same(partner.grid, self.grid):
            self.needed = relations.holding(self.needed, partner.grid)
            array = on_grid(Volume(array, partner.grid), self.grid).filled(0)
        return np.asarray(self.geometry.arrange(array[None])) if self.needed is self.grid else None


@dataclass
class StructureReader:
    rules: FileRules
    spellings: Mapping[str, str]

    def read(
        self, pred: Masks, reference: Masks, scan: KnownGrid | None, cases: Cases, observations: Observations
    ) -> tuple[CaseBatch, Grid]:
        """Each mask is packed as soon as it is read, so memory does not grow with the number of structures."""
        if self.rules.settings.has_ids:
            raise InputError("instances='ids' needs one map of ids for each case, but these are named structures.")
        if isinstance(pred, Volume) and self.rules.pred_labels:
            pred = replace(pred, array=relabelled(pred.array, self.rules.pred_labels), label_names={})
        elif pred and self.rules.pred_labels:
            raise InputError("`pred_labels` maps label values, but the prediction has named structures. Leave it out.")
        pred = self._named(pred, reference, "prediction", observations)
        reference = self._named(reference, pred, "reference", observations)
        observations.by_name = True
        observations.has_structures = True
        classes = self._classes(pred, reference)
        first = _first_mask(pred, reference)
        spacing = spacing_of(first, self.rules.settings)
        grid = first.grid
        if scan and grid.cropped and scan.grid.placed and relations.overlap(scan.grid, grid) > 0.5:
            grid = relations.holding(grid, scan.grid)
        # If a mask reaches beyond the grid, the grid grows and all masks are read again. The first pass stops at that
        # mask, because the masks of one file share a grid. The second pass finds the final grid, so at most three run.
        for attempt in itertools.count():
            geometry = Geometry.of(np.broadcast_to(0, (1, 1, *grid.shape)), spacing)
            packer = _Packer(grid, first, geometry, self.rules.geometry, observations)
            pred_masks, reference_masks, annotated = self._pack(pred, reference, classes, packer, attempt == 0)
            if packer.needed is grid:
                break
            grid = packer.needed
            observations.was_extended = True
            observations.notes.add(EXTENDED)
        batch = CaseBatch(
            cases=cases._replace(sources=cases.sources._replace(spacing=spacing.source)),
            geometry=geometry,
            mapping=ClassMapping.of_masks(classes, exclusive=False),
            backend=cpu_backend(),
            pred=host.join_masks(pred_masks, geometry.shape),
            reference=host.join_masks(reference_masks, geometry.shape),
            voxels=np.array([math.prod(grid.shape)]),
            annotated=np.array([annotated]) if self.rules.skip_missing else None,
        )
        return batch, grid

    def _named(self, side: Masks, other: Masks, role: Role, observations: Observations) -> Masks:
        """Structures by `name_key`, or a label map whose labels have names."""
        if not isinstance(side, Volume):
            return {name_key(name): read for name, read in side.items()}
        side = self.rules.mask(side, role, observations)
        if len(side.array) > 1:
            raise InputError(f"The {role} has channels, but the other side has named structures. Give one mask each.")
        if is_blank(side):
            return {}
        if self.rules.settings.classes or side.label_names:
            return replace(side, array=self.rules.as_declared(side.array))
        names = list(self.spellings.values())
        if len(names) == 1 and not has_several_labels(side):
            observations.notes.add(f"The {role}'s only label was taken as the structure {names[0]!r}")
            return {name_key(names[0]): _already_read(side)}
        if not side.array.any():
            return replace(side, label_names=dict(enumerate(names, start=1)))
        example = ",".join(f"{name}={label}" for label, name in enumerate(names[:3], start=1))
        raise InputError(
            f"The {role} has labels, and the other side has the named structures {listed(names)}. Give `classes` with "
            f"the label of each name, in the form --classes '{example}'. If these files are not structures, choose "
            "one with a pattern such as 'folder/{case}/mask.nii.gz'."
        )

    def _classes(self, pred: Masks, reference: Masks) -> Classes:
        if declared := self.rules.settings.classes:
            return declared.foreground
        names = dict(self.spellings)
        for side in (pred, reference):
            if isinstance(side, Volume):
                by_key = {name_key(name): name for name in side.label_names.values()}
                if names.keys().isdisjoint(by_key):
                    raise InputError(
                        f"No structure's name is in both of {listed(names.values())} and {listed(by_key.values())}. "
                        "Name them alike, or give `classes` with the label of each structure."
                    )
                if side is reference or not self.rules.skip_missing:
                    rows = side.array.reshape(1, 1, 1, -1, side.grid.shape[-1])
                    labels = pack_labels(cpu_backend(), "label map", rows).found
                    held = [side.label_names[label] for label in labels if label in side.label_names]
                    names = {name_key(name): name for name in held} | names
        return Classes(tuple(sorted(names.values())), ((1,),) * len(names))

    def _pack(
        self, pred: Masks, reference: Masks, classes: Classes, packer: _Packer, stop_at_growth: bool
    ) -> tuple[list[host.Mask | None], list[host.Mask | None], list[bool]]:
        """A mask of each side for each class, and whether the reference has that class."""
        from_pred = self._pack_label_map(pred, "prediction", classes, packer)
        from_reference = self._pack_label_map(reference, "reference", classes, packer)
        pred_masks = []
        reference_masks = []
        annotated = []
        for index, name in enumerate(classes.names):
            has_reference = _has(reference, name, self.rules.settings.classes)
            has_pred = _has(pred, name, self.rules.settings.classes)
            annotated.append(has_reference or not self.rules.skip_missing)
            if has_pred != has_reference and (pred or has_pred):
                packer.observations.lacking.add(("reference" if has_pred else "prediction", name))
            partner = None
            own_reference = from_reference[index]
            own_pred = from_pred[index] if annotated[-1] else None
            if has_reference and not isinstance(reference, Volume):
                partner = self._mask(reference, name, "reference", packer.observations)
                own_reference = _one_mask(packer.array_of(partner), "reference", name)
            if has_pred and annotated[-1] and not isinstance(pred, Volume):
                mask = self._mask(pred, name, "prediction", packer.observations)
                partner = None if partner is None or is_blank(partner) else partner
                own_pred = _one_mask(packer.array_of(mask, partner), "prediction", name)
            pred_masks.append(own_pred)
            reference_masks.append(own_reference)
            if stop_at_growth and packer.needed is not packer.grid:
                break
        return pred_masks, reference_masks, annotated

    def _mask(self, structures: Structures, name: str, role: Role, observations: Observations) -> Volume:
        volume = self.rules.mask(structures[name_key(name)](), role, observations)
        if len(volume.array) > 1:
            raise InputError(f"The {role}'s file for {name} has channels. Save one mask in it.")
        return volume

    def _pack_label_map(self, side: Masks, role: Role, classes: Classes, packer: _Packer) -> Sequence[host.Mask | None]:
        array = packer.array_of(side) if isinstance(side, Volume) else None
        if array is None or not isinstance(side, Volume):
            return [None] * len(classes.names)
        backend = cpu_backend()
        declared = self.rules.settings.classes
        members = _label_of_each(side, classes, declared)
        packed = pack_labels(backend, role, array, with_zero=any(0 in labels for labels in members))
        known: Collection[int] = {0, *side.label_names, *(declared.all_labels if declared else ())}
        if unknown := [label for label in packed.found if label not in known]:
            raise InputError(f"The {role} holds unknown labels: {listed(unknown)}. Add them to `classes`.")
        return host.split_masks(backend.to_host(backend.select_masks(packed, members)))


def _first_mask(pred: Masks, reference: Masks) -> Volume:
    """The mask whose grid is scored: the reference's first that is not blank, or else the prediction's."""
    volume = None
    for side in (reference, pred):
        readers = {"": _already_read(side)} if isinstance(side, Volume) else side
        for key, read in readers.items():
            volume = read()
            readers[key] = _already_read(volume)
            if not is_blank(volume):
                return volume
    if volume is None:
        raise InputError("Neither file holds a structure. Draw one, or leave the case out.")
    return volume


def _has(side: Masks, name: str, declared: Classes | None) -> bool:
    if isinstance(side, Volume):
        return bool(declared) or name_key(name) in map(name_key, side.label_names.values())
    return name_key(name) in side


def _one_mask(array: np.ndarray | None, role: Role, name: str) -> host.Mask | None:
    if array is None:
        return None
    backend = cpu_backend()
    packed = pack_labels(backend, f"{role}'s mask {name}", array)
    labels = [label for label in packed.found if label]
    if len(labels) > 1:
        raise InputError(f"The {role}'s mask {name} holds the labels {listed(labels)}. Save a binary mask.")
    return host.split_masks(backend.to_host(backend.select_masks(packed, (tuple(labels),))))[0] if labels else None
