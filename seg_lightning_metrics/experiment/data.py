"""A data set in the Decathlon's or nnU-Net's folders."""

from __future__ import annotations

import random
import re
from pathlib import Path
from typing import Any

from monai import transforms
from monai.data import CacheDataset, DataLoader
from pytorch_lightning import LightningDataModule

from ..errors import InputError, listed
from ..files.names import is_image, stem
from ..files.read import visible

_KEYS = ["image", "label"]


def _cases(root: Path, split: str) -> list[dict[str, Any]]:
    folders = [root / f"images{split}", root / f"labels{split}"]
    if lacking := [folder for folder in folders if not folder.is_dir()]:
        raise InputError(
            f"There is no folder {lacking[0]}. Set data.root to the folder that holds imagesTr and labelsTr."
        )
    labels = {stem(path): str(path) for path in visible(folders[1]) if is_image(path)}
    images: dict[str, list[str]] = {}
    for path in filter(is_image, visible(folders[0])):  # nnU-Net has a file for each channel
        images.setdefault(stem(path) if stem(path) in labels else re.sub(r"_\d{4}$", "", stem(path)), []).append(
            str(path)
        )
    if odd := sorted(labels.keys() ^ images.keys()):
        raise InputError(f"In {root}, these cases lack an image or a label: {listed(odd)}. Add or remove them.")
    return [{"image": images[name], "label": label} for name, label in labels.items()]


class FolderData(LightningDataModule):
    """Random patches for training, and whole images for validation and test.

    Args:
        root: Holds imagesTr and labelsTr, and perhaps imagesTs and labelsTs.
        patch_size: Of a training patch. Smaller images are padded.
        spacing: In mm, to resample to. By default images keep their own.
        batch_size: Of training.
        val_fraction: The share of the cases that is kept for validation.
        test_fraction: The share that is kept for the test, where there is no labelsTs.
        split_seed: Decides the split, whatever seeds the training.
        cache_rate: The share of the cases that is kept in memory.
        workers: Loading processes for each rank.
    """

    def __init__(
        self,
        root: str,
        patch_size: list[int],
        spacing: list[float] | None = None,
        batch_size: int = 4,
        val_fraction: float = 0.2,
        test_fraction: float = 0.1,
        split_seed: int = 0,
        cache_rate: float = 0.0,
        workers: int = 0,
    ) -> None:
        super().__init__()
        self.patch_size, self.spacing, self.batch_size = patch_size, spacing, batch_size
        self.cache_rate, self.workers = cache_rate, workers
        cases, own_test = _cases(Path(root), "Tr"), Path(root, "labelsTs").is_dir()
        random.Random(split_seed).shuffle(cases)
        val, test = max(1, round(val_fraction * len(cases))), 0 if own_test else round(test_fraction * len(cases))
        self.splits = {"val": cases[:val], "train": cases[val + test :]}
        self.splits["test"] = _cases(Path(root), "Ts") if own_test else cases[val : val + test]

    def _loader(self, split: str) -> DataLoader:
        if not self.splits[split]:
            raise InputError(f"No case is left for the {split} split. Add cases, or change the fractions.")
        steps = [transforms.LoadImaged(_KEYS, ensure_channel_first=True)]
        if len(self.patch_size) == 3:
            steps.append(transforms.Orientationd(_KEYS, "RAS", labels=None))
        if self.spacing:
            steps.append(transforms.Spacingd(_KEYS, self.spacing, mode=("bilinear", "nearest")))
        steps.append(transforms.NormalizeIntensityd("image", channel_wise=True))
        if training := split == "train":
            steps += [
                transforms.SpatialPadd(_KEYS, self.patch_size),
                transforms.RandCropByPosNegLabeld(_KEYS, "label", self.patch_size, pos=2, neg=1),
            ]
        cases = sorted(self.splits[split], key=lambda case: case["label"])
        dataset = CacheDataset(cases, transforms.Compose(steps), cache_rate=self.cache_rate, progress=False)
        return DataLoader(
            dataset, batch_size=self.batch_size if training else 1, shuffle=training, num_workers=self.workers
        )

    def train_dataloader(self) -> DataLoader:
        return self._loader("train")

    def val_dataloader(self) -> DataLoader:
        return self._loader("val")

    def test_dataloader(self) -> DataLoader:
        return self._loader("test")
