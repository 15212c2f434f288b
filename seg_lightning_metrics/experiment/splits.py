"""Divides a data set's cases into the sets for training, validation and the test."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, cast

from ..errors import InputError, listed
from ..files.option_files import read_settings
from .data_sets import DataSet, Split, splits_of_folds

_VAL_FRACTION = 0.2
_TEST_FRACTION = 0.1


class SplitSettings(NamedTuple):
    """The arguments of `FolderData` that decide the split. None stands for an argument that is not given."""

    val_fraction: float | None
    test_fraction: float | None
    split_seed: int
    folds: int | None
    fold: int | None
    split_file: str | None

    def with_defaults(self) -> SplitSettings:
        """The settings with defaults filled in, so that `val_fraction=0.2` compares equal to no `val_fraction`."""
        if self.folds is not None:
            return self._replace(test_fraction=self.test_fraction or 0.0)
        return self._replace(
            val_fraction=_VAL_FRACTION if self.val_fraction is None else self.val_fraction,
            test_fraction=_TEST_FRACTION if self.test_fraction is None else self.test_fraction,
        )


def make_split(data: DataSet, settings: SplitSettings) -> Split:
    """Divide the training cases into the sets. A data set's own test cases are not in the split."""
    listed_splits = _read_splits(Path(settings.split_file), data) if settings.split_file else data.splits
    if listed_splits:
        _refuse(settings, ["val_fraction", "test_fraction"], "a file gives the split")
        if settings.folds not in (None, len(listed_splits)):
            raise InputError(f"folds={settings.folds}, but the file has {len(listed_splits)}. Leave out `folds`.")
        return _chosen_fold(listed_splits, settings.fold)

    if settings.folds is None:
        _refuse(settings, ["fold"], "neither `folds` nor `split_file` is set")
    else:
        _refuse(settings, ["val_fraction"], "`folds` decides the size of the validation set")
    settings = settings.with_defaults()
    names = list(data.training)
    random.Random(settings.split_seed).shuffle(names)
    test_count = 0 if data.test else _share(settings.test_fraction, len(names), "test_fraction")
    if settings.folds is not None:
        return _chosen_fold(_folds(names[test_count:], settings.folds, names[:test_count]), settings.fold)
    val_count = max(1, _share(settings.val_fraction, len(names), "val_fraction"))
    held_out = val_count + test_count
    return Split(train=names[held_out:], val=names[:val_count], test=names[val_count:held_out])


def _refuse(settings: SplitSettings, names: list[str], reason: str) -> None:
    for name in names:
        if getattr(settings, name) is not None:
            raise InputError(f"`{name}` cannot apply, because {reason}. Leave it out, or set it to null.")


def _share(fraction: float | None, cases: int, name: str) -> int:
    if fraction is None or not 0 <= fraction <= 1:
        raise InputError(f"{name}={fraction} is not valid. Give a number from 0 to 1.")
    return round(fraction * cases)


def _folds(names: list[str], count: int, test: list[str]) -> list[Split]:
    if not 2 <= count <= len(names):
        raise InputError(f"folds={count} is not valid for {len(names)} cases. Give a number from 2 to {len(names)}.")
    return splits_of_folds({name: place % count for place, name in enumerate(names)}, test)


def _chosen_fold(splits: Sequence[Split], fold: int | None) -> Split:
    if fold is None and len(splits) == 1:
        return splits[0]
    if fold is None or not 0 <= fold < len(splits):
        raise InputError(f"There are {len(splits)} folds. Set data.fold to a number from 0 to {len(splits) - 1}.")
    return splits[fold]


def _read_splits(path: Path, data: DataSet) -> list[Split]:
    """nnU-Net's `splits_final.json` is a list of splits. Our own `split.json` holds a single split."""
    content = read_settings(path)
    entries = cast(list[dict[str, list[str]]], content if isinstance(content, list) else [content])
    if not entries or not all(isinstance(entry, dict) and {"train", "val"} <= entry.keys() for entry in entries):
        raise InputError(f"{path} does not hold splits with 'train' and 'val'. Give nnU-Net's splits_final.json.")
    splits = []
    for entry in entries:
        test = [] if data.test else entry.get("test", [])
        split = Split(train=list(map(str, entry["train"])), val=list(map(str, entry["val"])), test=list(map(str, test)))
        counts = Counter(names_in(split))
        repeated = [name for name, count in counts.items() if count > 1]
        if repeated:
            raise InputError(f"{path} lists these cases twice in one split: {listed(repeated)}. Keep each in one set.")
        unknown = [name for name in counts if name not in data.training]
        if unknown:
            raise InputError(f"{path} lists cases that are not in the data: {listed(unknown)}. Add or remove them.")
        splits.append(split)
    return splits


def names_in(split: Split) -> list[str]:
    return [*split["train"], *split["val"], *split["test"]]
