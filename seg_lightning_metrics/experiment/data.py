"""A data set in the Decathlon's or nnU-Net's folders, as a LightningDataModule."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Literal, cast

import torch
from monai import transforms
from monai.data import CacheDataset, DataLoader
from monai.inferers import SliceInferer
from monai.transforms import Transform
from pytorch_lightning import LightningDataModule

from ..errors import InputError, listed
from .data_sets import Cases, DataSet, Split, read_datalist, read_folders, scans_in
from .splits import SplitSettings, make_split, names_in

SetName = Literal["train", "val", "test"]
_KEYS = ["image", "label"]


class FolderData(LightningDataModule):
    """Loads random patches for training, and whole images for validation, the test and prediction.

    The split is kept in checkpoints. With a checkpoint, each case stays in its set, even if the folder has changed.

    Args:
        root: The folder that holds imagesTr and labelsTr, and perhaps imagesTs and labelsTs.
        patch_size: The size of a training patch. Smaller images are padded.
        spacing: The spacing in mm to resample to. By default, images keep their own.
        batch_size: The number of cases in a training batch.
        val_fraction: The share of the cases for validation. By default 0.2.
        test_fraction: The share for the test, if there is no labelsTs. By default 0.1, or 0 with `folds`.
        split_seed: The seed of the split. It is separate from the seed of the training.
        cache_rate: The share of the cases that is kept in memory.
        workers: The number of loading processes for each rank.
        folds: The number of folds of a cross-validation. Each case is validated in exactly one of them.
        fold: The fold to run, counted from 0.
        split_file: nnU-Net's splits_final.json, or the split.json of an earlier run.
        datalist: A Decathlon datalist, such as dataset.json, to use in place of the folders. Its paths start at `root`.
        preprocessing: MONAI dictionary transforms for all sets. By default, intensities are normalised to a mean
            of 0 and a standard deviation of 1.
        augmentation: MONAI dictionary transforms for the training patches.
        predict_folder: The scans for `predict`. By default the data set's test scans.

    Example:
        >>> window = transforms.ScaleIntensityRanged("image", a_min=-160, a_max=240, b_min=0, b_max=1, clip=True)
        >>> data = FolderData("Task09_Spleen", [96, 96, 96], folds=5, fold=0, preprocessing=[window])  # doctest: +SKIP
    """

    def __init__(
        self,
        root: str,
        patch_size: list[int],
        spacing: list[float] | None = None,
        batch_size: int = 4,
        val_fraction: float | None = None,
        test_fraction: float | None = None,
        split_seed: int = 0,
        cache_rate: float = 0.0,
        workers: int = 0,
        folds: int | None = None,
        fold: int | None = None,
        split_file: str | None = None,
        datalist: str | None = None,
        preprocessing: list[Transform] | None = None,
        augmentation: list[Transform] | None = None,
        predict_folder: str | None = None,
    ) -> None:
        super().__init__()
        self.root = Path(root)
        self.patch_size = list(patch_size)
        self.spacing = spacing
        self.batch_size = batch_size
        self.cache_rate = cache_rate
        self.workers = workers
        self.datalist = datalist
        self.preprocessing = preprocessing
        self.augmentation = augmentation or []
        self.predict_folder = predict_folder
        self.settings = SplitSettings(val_fraction, test_fraction, split_seed, folds, fold, split_file)
        self._checkpoints_split: Split | None = None
        self.trained_earlier: set[str] = set()  # the cases that the checkpoint was trained on

    @cached_property
    def data(self) -> DataSet:
        """The files of all cases. They are listed on first use, so that `predict` works without the training data."""
        return read_datalist(Path(self.datalist), self.root) if self.datalist else read_folders(self.root)

    @property
    def split(self) -> Split:
        """The names of the cases in each set."""
        split = self._split_of_training_cases()
        test = list(self.data.test) or split["test"]
        return Split(train=sorted(split["train"]), val=sorted(split["val"]), test=sorted(test))

    def missing_note(self, name: SetName) -> str:
        """A sentence on the cases of the checkpoint's set that are no longer there, if there are any."""
        missing = [case for case in self.split[name] if case not in self._source_of(name)]
        if not missing:
            return ""
        return f"These cases of the checkpoint's {name} set are no longer in the data: {listed(missing)}."

    def state_dict(self) -> dict[str, object]:
        split = self._split_of_training_cases()
        trained = sorted({*self.trained_earlier, *split["train"]})
        return {"split": split, "trained": trained, "settings": self.settings.with_defaults()._asdict()}

    def load_state_dict(self, state_dict: Mapping[str, object]) -> None:
        self.trained_earlier = set(cast(list[str], state_dict["trained"]))
        # Other settings ask for another split. `cases` then refuses to score a training case.
        same_settings = state_dict["settings"] == self.settings.with_defaults()._asdict()
        self._checkpoints_split = cast(Split, state_dict["split"]) if same_settings else None

    def cases(self, name: SetName) -> Cases:
        """The files of one set."""
        source = self._source_of(name)
        cases = {case: source[case] for case in self.split[name] if case in source}
        if not cases:
            remedy = "Set data.test_fraction before training, or add labelsTs" if name == "test" else "Add cases"
            raise InputError(f"The {name} set has no cases. {remedy}.")
        if name != "train":
            self._refuse_training_cases(name, cases)
        if note := self.missing_note(name):
            warnings.warn(note, stacklevel=1)
        in_split = set(names_in(self._split_of_training_cases()))
        unused = [case for case in self.data.training if case not in in_split]
        if unused:
            warnings.warn(f"These cases are not in the split, and are not used: {listed(unused)}.", stacklevel=1)
        return cases

    def scans_to_predict(self) -> Cases:
        if self.predict_folder is None:
            return self.data.test | self.data.unlabelled or self.cases("test")
        scans = scans_in(Path(self.predict_folder))
        if not scans:
            raise InputError(f"There are no scans in {self.predict_folder}. Correct data.predict_folder.")
        return scans

    def train_dataloader(self) -> DataLoader:
        return self._labelled_loader("train")

    def val_dataloader(self) -> DataLoader:
        return self._labelled_loader("val")

    def test_dataloader(self) -> DataLoader:
        return self._labelled_loader("test")

    def predict_dataloader(self) -> DataLoader:
        items = [{"image": case.images, "case_id": name} for name, case in self.scans_to_predict().items()]
        # An empty label goes through the transforms, so that a transform that names both keys works unchanged.
        steps = [transforms.LoadImaged("image", ensure_channel_first=True), _add_empty_label, *self._preparation()]
        dataset = CacheDataset(items, transforms.Compose(steps), cache_rate=0, progress=False)
        return DataLoader(dataset, batch_size=1, num_workers=self.workers)

    def _source_of(self, name: SetName) -> Cases:
        return self.data.test if name == "test" and self.data.test else self.data.training

    def _split_of_training_cases(self) -> Split:
        saved = self._checkpoints_split
        if saved and self.data.training.keys() & names_in(saved):  # another data set has no case in common
            return saved
        return self._split_by_settings

    @cached_property
    def _split_by_settings(self) -> Split:
        """The split is made only once, because the split file may change during training."""
        return make_split(self.data, self.settings)

    def _refuse_training_cases(self, name: SetName, cases: Cases) -> None:
        trained = [case for case in cases if case in self.trained_earlier]
        if self._source_of(name) is self.data.test:  # labelsTs and labelsTr may give one name to two cases
            trained = [case for case in trained if case not in self.data.training]
        if trained:
            raise InputError(
                f"The checkpoint was trained on these cases of the {name} set: {listed(trained)}. "
                "Give the `data` settings of its own run, such as its fold, or take these cases out of the set."
            )

    def _labelled_loader(self, name: SetName) -> DataLoader:
        cases = sorted(self.cases(name).values(), key=lambda case: str(case.label))
        steps = [transforms.LoadImaged(_KEYS, ensure_channel_first=True)]
        if self._labels_are_black_and_white:
            steps.append(transforms.Lambdad("label", _white_to_one, track_meta=False))
        steps += self._preparation()
        is_training = name == "train"
        if is_training:
            patch_size = self._full_patch_size()
            image_dims = _load(cases[0].label).ndim - 1
            if image_dims != len(patch_size):
                raise InputError(
                    f"patch_size={self.patch_size} does not fit the {image_dims}D images. Give a size for each axis. "
                    "For a 2D network on 3D images, set model.inferer to monai.inferers.SliceInferer."
                )
            steps.append(transforms.SpatialPadd(_KEYS, patch_size))
            steps.append(transforms.RandCropByPosNegLabeld(_KEYS, "label", patch_size, pos=2, neg=1))
            steps += self.augmentation
        items = [{"image": case.images, "label": case.label} for case in cases]
        dataset = CacheDataset(items, transforms.Compose(steps), cache_rate=self.cache_rate, progress=False)
        batch_size = self.batch_size if is_training else 1
        return DataLoader(dataset, batch_size=batch_size, shuffle=is_training, num_workers=self.workers)

    def _preparation(self) -> list[Callable[..., object]]:
        """The transforms that all sets share."""
        steps = []
        if len(self._full_patch_size()) == 3:
            steps.append(transforms.Orientationd(_KEYS, "RAS", labels=None))
        if self.spacing:
            steps.append(transforms.Spacingd(_KEYS, self.spacing, mode=("bilinear", "nearest")))
        if self.preprocessing is None:
            return [*steps, transforms.NormalizeIntensityd("image", channel_wise=True)]
        return [*steps, *self.preprocessing]

    def _full_patch_size(self) -> list[int]:
        """Under a SliceInferer, a 2D patch is one slice thick."""
        size = list(self.patch_size)
        inferer = getattr(self.trainer.lightning_module, "inferer", None) if self.trainer else None
        if isinstance(inferer, SliceInferer) and len(size) == 2:
            size.insert(inferer.spatial_dim, 1)
        return size

    @cached_property
    def _labels_are_black_and_white(self) -> bool:
        """Whether all label files hold only 0 and 255. If any file has the label 1, then 255 marks voxels to ignore."""
        for case in [*self.data.training.values(), *self.data.test.values()]:
            labels = _load(case.label).as_subclass(torch.Tensor)
            is_grey = bool((labels == labels[:1]).all())  # a bitmap may have three equal channels
            if not is_grey or not ((labels == 0) | (labels == 255)).all():
                return False
        return True


def _load(file: str | None) -> torch.Tensor:
    return transforms.LoadImage(image_only=True, ensure_channel_first=True)(file)


def _add_empty_label(item: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    return {**item, "label": torch.zeros_like(item["image"][:1])}


def _white_to_one(label: torch.Tensor) -> torch.Tensor:
    return label[:1].clamp(max=1)
