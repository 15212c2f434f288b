"""Generated scans for the demo: an organ with a tumour in it, and a vessel beside it."""

from __future__ import annotations

from typing import TypedDict, cast

import numpy as np
import torch
from monai.data import MetaTensor, list_data_collate
from pytorch_lightning import LightningDataModule
from scipy.ndimage import gaussian_filter
from torch.utils.data import DataLoader, Dataset

_SHAPE = (24, 40, 48)
_BRIGHTNESS = np.array([0.0, 1.0, -0.9, 2.2])  # by label


class Phantom(TypedDict):
    image: torch.Tensor
    label: torch.Tensor
    spacing: torch.Tensor
    case_id: str


def phantom(seed: int) -> Phantom:
    random = np.random.default_rng(seed)
    spacing = np.array([2.0, 1.2, 1.2]) * random.uniform(0.9, 1.1)
    positions = (np.indices(_SHAPE).T - np.divide(_SHAPE, 2)) * spacing  # in mm from the image's centre

    def ellipsoid(centre: np.ndarray, radii: np.ndarray) -> np.ndarray:
        return (np.linalg.norm((positions - centre) / radii, axis=-1) < 1).T

    labels = np.zeros(_SHAPE, np.int64)
    centre = random.uniform(-3, 3, 3) - [0, 0, 5]
    labels[ellipsoid(centre, random.uniform(13, 19, 3))] = 1
    labels[ellipsoid(centre + random.uniform(-5, 5, 3), random.uniform(4, 8, 3))] = 2
    labels[ellipsoid(np.array([0, random.uniform(-14, 14), 21]), np.array([60, 3.5, 3.5]))] = 3
    noise = random.normal(0, random.uniform(0.3, 0.7), _SHAPE)
    image = gaussian_filter(_BRIGHTNESS[labels], 0.7) + noise
    return {
        "image": torch.from_numpy(image[None]).float(),
        "label": torch.from_numpy(labels[None]),
        "spacing": torch.from_numpy(spacing),
        "case_id": f"phantom_{seed:03}",
    }


def _as_if_scanned(case: Phantom) -> Phantom:
    """The phantom with a scanner's blur, and an affine whose axes point to the patient's head, back and left."""
    image = torch.from_numpy(gaussian_filter(case["image"].numpy(), (0, 0.6, 1, 1)))
    affine = torch.eye(4, dtype=torch.float64)
    affine[:3, :3] = torch.tensor([[0, 0, -1], [0, -1, 0], [1, 0, 0]]) * case["spacing"]
    affine[:3, 3] = -affine[:3, :3] @ torch.tensor(_SHAPE, dtype=torch.float64) / 2
    return {**case, "image": image, "label": MetaTensor(case["label"], affine)}


class PhantomData(LightningDataModule):
    """Generated 3D scans with the labels 0 for background, 1 for organ, 2 for tumour and 3 for vessel.

    Args:
        train_cases: The number of training cases.
        val_cases: The number of validation cases, and also that of test cases.
        batch_size: The number of cases in a batch.

    Example:
        >>> batch = next(iter(PhantomData(val_cases=2).val_dataloader()))
        >>> batch["case_id"], tuple(batch["image"].shape)
        (['phantom_000', 'phantom_001'], (2, 1, 24, 40, 48))
    """

    def __init__(self, train_cases: int = 48, val_cases: int = 12, batch_size: int = 2) -> None:
        super().__init__()
        self.train_cases = train_cases
        self.val_cases = val_cases
        self.batch_size = batch_size

    def _loader(self, first: int, count: int, shuffle: bool = False) -> DataLoader[Phantom]:
        cases = [_as_if_scanned(phantom(seed)) for seed in range(first, first + count)]
        dataset = cast(Dataset[Phantom], cases)
        return DataLoader(dataset, batch_size=self.batch_size, shuffle=shuffle, collate_fn=list_data_collate)

    def train_dataloader(self) -> DataLoader[Phantom]:
        return self._loader(2 * self.val_cases, self.train_cases, shuffle=True)

    def val_dataloader(self) -> DataLoader[Phantom]:
        return self._loader(0, self.val_cases)

    def test_dataloader(self) -> DataLoader[Phantom]:
        return self._loader(self.val_cases, self.val_cases)
