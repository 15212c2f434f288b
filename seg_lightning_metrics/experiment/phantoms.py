"""Generated scans for the demo: an organ with a tumour in it, and a vessel beside it."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from scipy.ndimage import gaussian_filter
from torch.utils.data import DataLoader

_SHAPE = (24, 40, 48)
_BRIGHTNESS = np.array([0.0, 1.0, -0.9, 2.2])  # by label


def phantom(seed: int) -> dict[str, Any]:
    random = np.random.default_rng(seed)
    spacing = np.array([2.0, 1.2, 1.2]) * random.uniform(0.9, 1.1)
    places = (np.indices(_SHAPE).T - np.divide(_SHAPE, 2)) * spacing

    def ball(centre: np.ndarray, radii: np.ndarray) -> np.ndarray:
        return (np.linalg.norm((places - centre) / radii, axis=-1) < 1).T

    labels, centre = np.zeros(_SHAPE, np.int64), random.uniform(-3, 3, 3) - [0, 0, 5]
    labels[ball(centre, random.uniform(13, 19, 3))] = 1
    labels[ball(centre + random.uniform(-5, 5, 3), random.uniform(4, 8, 3))] = 2
    labels[ball(np.array([0, random.uniform(-14, 14), 21]), np.array([60, 3.5, 3.5]))] = 3
    image = gaussian_filter(_BRIGHTNESS[labels], 0.7) + random.normal(0, random.uniform(0.3, 0.7), _SHAPE)
    return {
        "image": torch.from_numpy(image[None]).float(),
        "label": torch.from_numpy(labels[None]),
        "spacing": torch.from_numpy(spacing),
        "case_id": f"phantom_{seed:03}",
    }


class PhantomData(LightningDataModule):
    """Labels: 0 background, 1 organ, 2 tumour, 3 vessel.

    Args:
        train_cases: How many to train on.
        val_cases: How many to validate on, and as many to test on.
        batch_size: Of every split.
    """

    def __init__(self, train_cases: int = 48, val_cases: int = 12, batch_size: int = 2) -> None:
        super().__init__()
        self.train_cases, self.val_cases, self.batch_size = train_cases, val_cases, batch_size

    def _loader(self, first: int, count: int, shuffle: bool = False) -> DataLoader[Any]:
        cases: Any = [phantom(seed) for seed in range(first, first + count)]
        return DataLoader(cases, batch_size=self.batch_size, shuffle=shuffle)

    def train_dataloader(self) -> DataLoader[Any]:
        return self._loader(2 * self.val_cases, self.train_cases, shuffle=True)

    def val_dataloader(self) -> DataLoader[Any]:
        return self._loader(0, self.val_cases)

    def test_dataloader(self) -> DataLoader[Any]:
        return self._loader(self.val_cases, self.val_cases)
