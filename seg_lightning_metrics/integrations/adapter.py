"""Finding the prediction, reference, spacing and case id in a step's output and its batch."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np
import torch

from ..engine.evaluator import is_case_list, parse_ids
from ..errors import InputError, listed
from ..files.names import case_name, is_image
from ..inputs.arrays import is_array, is_float
from ..inputs.geometry import NO_SPACING, Spacing, parse_spacing, spacing_of_affine
from ..options import as_lists

PRED_NAMES = ("pred", "preds", "logits", "y_pred")
TARGET_NAMES = ("label", "target", "mask", "seg", "y")
_FILE_NAME = "filename_or_obj"


class Keys(NamedTuple):
    """Dotted paths into the step's output or the batch."""

    pred_key: str | None = None
    target_key: str | None = None
    spacing_key: str | None = None
    case_id_key: str | None = None
    image_key: str | None = None
    slice_key: str | None = None


@dataclass
class Found:
    """A batch's parts, each with a row for each case."""

    pred: Any
    target: Any
    spacing: Spacing | None
    ids: list[str] | None
    named: bool  # the ids were given, and not taken from file names
    files: list[str] | None  # of the references
    affines: np.ndarray | None
    original_affines: np.ndarray | None
    image: Any
    slices: Any

    def first(self, rows: int) -> Found:
        others = {
            name: value[:rows] for name, value in vars(self).items() if name != "spacing" and hasattr(value, "__len__")
        }
        return replace(self, **others, spacing=self.spacing and self.spacing.of_cases(slice(rows)))


def _is_records(value: Any) -> bool:
    return isinstance(value, list) and len(value) > 0 and all(isinstance(one, Mapping) for one in value)


def _child(value: Any, name: str) -> Any:
    if isinstance(value, Mapping):
        return value.get(name, value.get(int(name)) if name.isdecimal() else None)
    if isinstance(value, list | tuple) and name.lstrip("-").isdecimal():
        return value[int(name)] if -len(value) <= int(name) < len(value) else None
    if _is_records(value):  # a decollated batch
        children = [_child(one, name) for one in value]
        return None if children[0] is None else children
    child = getattr(value, name, None)
    return None if callable(child) else child


def _describe(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"a dict of {listed(value)}"
    if is_array(value):
        return f"a tensor of shape {tuple(value.shape)}"
    return "None" if value is None else f"a {type(value).__name__}"


def _at(path: str | int, option: str, output: Any, batch: Any) -> Any:
    for value in (output, batch):
        whole = value.get(path) if isinstance(value, Mapping) else None
        for name in str(path).split("."):
            value = None if value is None else _child(value, name)
        if whole is not None or value is not None:
            return value if whole is None else whole
    raise InputError(
        f"{option}={path!r} is in neither the step's output ({_describe(output)}) "
        f"nor the batch ({_describe(batch)}). Correct it."
    )


def _data(value: Any) -> Any:
    """TorchIO keeps an image's tensor under "data"."""
    return _child(value, "data") if isinstance(value, Mapping) or _is_records(value) else value


def _is_images(value: Any) -> bool:
    value = _data(value)
    return value.ndim >= 3 if is_array(value) else is_case_list(value) and value[0].ndim >= 2


def _named(value: Any, names: tuple[str, ...], option: str) -> Any:
    found = {name: child for name in names if _is_images(child := _child(value, name))}
    if len({id(child) for child in found.values()}) > 1:
        raise InputError(f"There is more than one candidate: {listed(found)}. Choose with `{option}`.")
    return next(iter(found.values()), None)


def _split_output(output: Any) -> tuple[Any, Any]:
    """The prediction, and the reference if the step gives one."""
    if not isinstance(output, tuple):
        return output if _is_images(output) else None, None
    images = [one for one in output if _is_images(one)]
    if len(images) == 2 and not (_is_smaller_level(*images)):
        return images[0], images[1]
    return images[0] if len(images) == 1 else images or None, None


def _is_smaller_level(first: Any, second: Any) -> bool:
    both = is_array(first) and is_array(second) and is_float(second)
    return both and first.shape[:2] == second.shape[:2] and first.shape[1] > 1 and first.shape[2:] != second.shape[2:]


def _full_resolution(pred: Any, target: Any) -> Any:
    """Of a deep-supervision list, the level of the reference's size. A list of cases stays as it is."""
    if not is_case_list(pred) or not is_array(target):
        return pred
    first, alike = pred[0], all(one.shape == target.shape for one in pred) and len(pred) == len(target)
    batched = first.ndim == target.ndim and len(first) == len(target) and not alike
    if not (first.ndim > target.ndim or (batched and any(one.shape[2:] == target.shape[2:] for one in pred))):
        return pred
    levels = [level for level in pred if level.shape[2:] == target.shape[2 - level.ndim :]]
    if len(levels) != 1:
        raise InputError(
            f"The step gives {len(pred)} outputs, of which {len(levels)} have the reference's size. Return one "
            "prediction, or a tuple (prediction, reference), or choose with `pred_key`, such as '0' or 'pred.0'."
        )
    return levels[0]


def _meta(value: Any, name: str) -> list[Any] | None:
    """An entry of MONAI's or TorchIO's metadata, for each case."""
    if isinstance(value, list | tuple):
        entries = [_meta(one, name) for one in value]
        return [entry[0] for entry in entries] if entries and all(entries) else None  # type: ignore[index]
    source: Any = value if isinstance(value, Mapping) else getattr(value, "meta", {})
    entry = source.get(name)
    if entry is None or (isinstance(entry, str) and not entry):
        return None
    single = isinstance(entry, str | int | PurePath) or getattr(entry, "ndim", 1) == (2 if "affine" in name else 0)
    return [entry] if single else list(entry)


def _places(batch: Any) -> list[Any]:
    """Where names are looked up: the batch, or the dicts in a tuple."""
    in_tuple = isinstance(batch, list | tuple) and not _is_records(batch) and not hasattr(batch, "_fields")
    return [one for one in batch if isinstance(one, Mapping)] if in_tuple else [batch]


def _extras(batch: Any) -> list[Any]:
    """What follows (image, target) in a tuple."""
    return list(batch[2:]) if isinstance(batch, list | tuple) and not _is_records(batch) else []


def _is_spacing(value: Any, cases: int) -> bool:
    if is_case_list(value):
        return len(value) in (2, 3) and all(one.shape == (cases,) and is_float(one) for one in value)
    return is_array(value) and value.shape in ((cases, 2), (cases, 3)) and is_float(value)


def batch_target(batch: Any, keys: Keys) -> Any:
    """The reference as it was loaded."""
    for place in _places(batch):
        target = _child(place, keys.target_key) if keys.target_key else _named(place, TARGET_NAMES, "target_key")
        if target is not None:
            return target
    in_tuple = isinstance(batch, list | tuple) and len(batch) > 1 and not _is_records(batch)
    return batch[1] if in_tuple and _is_images(batch[1]) else None


class Finder:
    """Looks through one step's output and its batch. `restore` undoes a cast of the batch to half precision."""

    def __init__(self, output: Any, batch: Any, keys: Keys, step: str, restore: Callable[[Any], Any]) -> None:
        self.output, self.batch, self.keys, self.restore = output, batch, keys, restore
        self.pred, self.given = self._outputs(step)
        try:
            self.loaded = batch_target(batch, keys)
        except InputError:
            if self.given is None:
                raise
            self.loaded = None
        if not _is_images(source := self.loaded if self.given is None else self.given):
            raise InputError(
                f"No reference was found in the batch ({_describe(batch)}). Name it {listed(TARGET_NAMES)}, "
                f"return (logits, target) from {step}, or set `target_key`."
            )
        self.target = restore(_data(source))
        names = [keys.target_key] if keys.target_key else TARGET_NAMES
        old_style = [_child(place, f"{name}_meta_dict") for place in _places(batch) for name in names]
        self.sources = [source, self.loaded, *filter(None, old_style)]  # of metadata, the most trusted first

    def _lookup(self, option: str, name: str | None = None) -> Any:
        if (path := getattr(self.keys, option)) is not None:
            return _at(path, option, self.output, self.batch)
        places = [self.output] * (isinstance(self.output, Mapping) or _is_records(self.output)) + _places(self.batch)
        return next((value for place in places if name and (value := _child(place, name)) is not None), None)

    def _outputs(self, step: str) -> tuple[Any, Any]:
        """The prediction, and the reference if the step or `target_key` gives one."""
        named = isinstance(self.output, Mapping) or _is_records(self.output) or hasattr(self.output, "_fields")
        pred, target = self._lookup("pred_key"), self._lookup("target_key")
        if named:
            pred = _named(self.output, PRED_NAMES, "pred_key") if pred is None else pred
            target = _named(self.output, TARGET_NAMES, "target_key") if target is None else target
        elif pred is None:
            pred, second = _split_output(self.output)
            target = second if target is None else target
        if not _is_images(pred):
            raise InputError(
                f"{step} gives no prediction: it returns {_describe(self.output)}. End it with the line\n\n"
                '    return logits    # or: return {"loss": loss, "pred": logits}\n\n'
                f"A prediction under another name than {listed(PRED_NAMES)} needs `pred_key`."
            )
        return _data(pred), target

    def _metadata(self, name: str) -> list[Any] | None:
        return next(
            (entry for one in self.sources if (entry := _meta(one, name)) and len(entry) == len(self.target)), None
        )

    def _affines(self, name: str) -> np.ndarray | None:
        return np.array(as_lists(found)) if (found := self._metadata(name)) else None

    def _resized(self) -> bool:
        """Whether the step has resized the reference, but not its affine, as `F.interpolate` does."""
        if self.given is None or not _is_images(self.loaded) or not (before := _meta(self.loaded, "affine")):
            return False
        dims = len(_data(self.loaded)[0].shape) - 1
        now = self._metadata("affine") or before
        return (
            self.target[0].shape[-dims:] != _data(self.loaded)[0].shape[-dims:]
            and now[0].tolist() == before[0].tolist()
        )

    def _spacing(self) -> Spacing | None:
        cases, spacing = len(self.target), self._lookup("spacing_key", "spacing")
        if spacing is None:
            spacing = next((one for one in _extras(self.batch) if _is_spacing(one, cases)), None)
        if spacing is None:
            return None
        spacing = self.restore(spacing)
        if (
            is_case_list(spacing)
            and _is_spacing(spacing, cases)
            and is_array(_data(self.sources[0] if self.loaded is None else self.loaded))
        ):
            spacing = torch.stack([torch.as_tensor(axis) for axis in spacing], dim=1)  # a collated tuple
        return parse_spacing(spacing, cases)

    def _ids(self) -> list[str] | None:
        ids = self._lookup("case_id_key", "case_id")
        if ids is None:
            ids = next(
                (one for one in _extras(self.batch) if isinstance(one, list | tuple) and isinstance(one[0], str)), None
            )
        if ids is None:
            return None
        names = [str(one) for one in parse_ids(ids, len(self.target))]
        # A file's path names its case, and its folders stay private.
        return [case_name(path) if (path := PurePath(name)).is_absolute() or is_image(path) else name for name in names]

    def find(self, spacing_wanted: bool) -> Found:
        """`spacing_wanted` is false where an option gives it, or no metric needs it."""
        files = self._metadata(_FILE_NAME) or self._metadata("path")
        files = (
            [str(file) for file in files]
            if files and all(isinstance(file, str | PurePath) and file for file in files)
            else None
        )
        resized = self._resized()
        affines, originals = None if resized else self._affines("affine"), self._affines("original_affine")
        spacing = self._spacing()
        if spacing is None and affines is not None:
            from_file = originals is not None or (files is not None and not self._metadata(_FILE_NAME))
            spacing = spacing_of_affine(affines, from_file, self._metadata("spatial_shape"))
        elif spacing is None and resized:
            if spacing_wanted:
                raise InputError(
                    "The step gives a reference of another size than the batch's, whose affine no longer holds. "
                    "Return its 'spacing' too, or set the option `spacing`."
                )
            spacing = NO_SPACING
        named = self._ids()
        ids = named or (files and [case_name(PurePath(file)) for file in files])
        if ids and not self.keys.slice_key and (patches := self._metadata("patch_index")):
            ids = [f"{name}[{int(patch)}]" for name, patch in zip(ids, patches, strict=True)]
        pred, image, slices = (
            _full_resolution(self.pred, self.target),
            _data(self._lookup("image_key")),
            self._lookup("slice_key"),
        )
        return Found(pred, self.target, spacing, ids, bool(named), files, affines, originals, image, slices)
