"""Finds the files of each case, in the Decathlon's or nnU-Net's folders or in a Decathlon datalist."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypedDict

from ..errors import InputError, listed
from ..files.case_names import case_name, is_image, stem
from ..files.option_files import read_settings


class DataSetCase(NamedTuple):
    images: list[str]  # one file, or a file for each channel
    label: str | None


Cases = dict[str, DataSetCase]  # by name


class Split(TypedDict):
    """The names of the cases in each set."""

    train: list[str]
    val: list[str]
    test: list[str]


class DataSet(NamedTuple):
    training: Cases  # the cases that are divided into the sets
    test: Cases  # the data set's own test cases, if it has labels for them
    unlabelled: Cases  # the data set's test cases with no label
    splits: Sequence[Split] = ()  # from a datalist: one split, or one for each fold


def read_folders(root: Path) -> DataSet:
    training = _labelled_cases(root / "imagesTr", root / "labelsTr")
    if (root / "labelsTs").is_dir():
        return DataSet(training, _labelled_cases(root / "imagesTs", root / "labelsTs"), {})
    has_scans = (root / "imagesTs").is_dir()
    return DataSet(training, {}, scans_in(root / "imagesTs") if has_scans else {})


def scans_in(folder: Path, known_names: Collection[str] = ()) -> Cases:
    """The scans of each case. nnU-Net's `case_0000` is a channel of `case`, unless it is one of the `known_names`."""
    cases: Cases = {}
    for path in _images_in(folder):
        name = stem(path)
        first_channel = path.with_name(re.sub(r"_\d{4}(?=\D*$)", "_0000", path.name))
        if name not in known_names and (known_names or first_channel.exists()):
            name = re.sub(r"_\d{4}$", "", name)
        cases.setdefault(name, DataSetCase([], None)).images.append(str(path))
    return cases


def read_datalist(path: Path, root: Path) -> DataSet:
    """The cases of a Decathlon datalist, whose paths start at `root`."""
    content = read_settings(path)
    if not isinstance(content, dict) or not content.get("training"):
        raise InputError(f"{path} has no list 'training'. Give a Decathlon datalist, or leave out `datalist`.")
    entries = content["training"]
    training = _listed_cases([*entries, *content.get("validation", [])], root, path)
    unlabelled = [name for name, case in training.items() if case.label is None]
    if unlabelled:
        raise InputError(f"In {path}, these cases have no 'label': {listed(unlabelled)}. Add it, or remove them.")

    names = list(training)
    splits = []
    if len(names) > len(entries):
        splits = [Split(train=names[: len(entries)], val=names[len(entries) :], test=[])]
    elif all("fold" in entry for entry in entries):
        splits = splits_of_folds({name: int(entry["fold"]) for name, entry in zip(names, entries, strict=True)})

    test = _listed_cases(content.get("test") or content.get("testing") or [], root, path)
    labelled_test = {name: case for name, case in test.items() if case.label}
    unlabelled_test = {name: case for name, case in test.items() if not case.label}
    return DataSet(training, labelled_test, unlabelled_test, splits)


def _images_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if is_image(path) and not path.name.startswith("."))


def _labelled_cases(image_folder: Path, label_folder: Path) -> Cases:
    for folder in (image_folder, label_folder):
        if not folder.is_dir():
            raise InputError(
                f"There is no folder {folder}. Set data.root to the folder that holds imagesTr and labelsTr."
            )
    labels = {stem(path): str(path) for path in _images_in(label_folder)}
    scans = scans_in(image_folder, labels)
    incomplete = sorted(labels.keys() ^ scans.keys())
    if incomplete:
        raise InputError(
            f"In {image_folder.parent}, these cases lack an image or a label: {listed(incomplete)}. Add or remove them."
        )
    return {name: DataSetCase(scans[name].images, label) for name, label in labels.items()}


def _listed_cases(entries: Sequence[str | Mapping[str, str | list[str]]], root: Path, datalist: Path) -> Cases:
    cases: Cases = {}
    for entry in entries:
        files = entry if isinstance(entry, Mapping) else {"image": entry}
        if not files.get("image"):
            raise InputError(f"In {datalist}, the entry {entry} has no 'image'. Add it.")
        listed_images = [files["image"]] if isinstance(files["image"], str) else files["image"]
        images = [str(root / image) for image in listed_images]
        label = str(root / str(files["label"])) if files.get("label") else None
        absent = [file for file in [*images, label] if file and not Path(file).exists()]
        if absent and label:  # the Decathlon lists test scans that many people have not downloaded
            raise InputError(f"{datalist} lists {absent[0]}, which does not exist. Its paths start at data.root.")
        name = case_name(Path(label or images[0]))
        if name in cases:
            raise InputError(f"{datalist} lists two cases with the file name {name!r}. Remove or rename one.")
        cases[name] = DataSetCase(images, label)
    return cases


def splits_of_folds(fold_by_name: Mapping[str, int], test: Sequence[str] = ()) -> list[Split]:
    splits = []
    for fold in range(max(fold_by_name.values()) + 1):
        train = [name for name, own in fold_by_name.items() if own != fold]
        val = [name for name, own in fold_by_name.items() if own == fold]
        splits.append(Split(train=train, val=val, test=list(test)))
    return splits
