"""The inputs. Real cases come from SEG_METRICS_DATA; without it, generated ones of the same sizes stand in."""

import os
from pathlib import Path
from typing import NamedTuple

import nibabel
import numpy as np

DATA = Path(os.environ["SEG_METRICS_DATA"]) if Path(os.environ.get("SEG_METRICS_DATA", "none")).is_dir() else None


class Workload(NamedTuple):
    pred: np.ndarray  # (cases, *spatial)
    target: np.ndarray
    spacing: tuple

    @property
    def classes(self):
        return int(max(self.pred.max(), self.target.max())) + 1


def organs(shape, classes, spacing, cases=1, size=0.16):
    """Ellipsoids, which the prediction moves and resizes a little."""
    random = np.random.default_rng(0)
    maps = np.zeros((2, cases, *shape), np.uint8)
    for case, label in np.ndindex(cases, classes):
        radii = np.maximum(np.multiply(shape, size * random.uniform(0.7, 1, len(shape))) / (1 + label) ** 0.35, 2)
        centre = np.multiply(shape, random.uniform(0.25, 0.75, len(shape)))
        for labels in maps[:, case]:
            middle = centre + random.normal(0, 0.04, len(shape)) * radii
            reach = radii * random.uniform(0.94, 1.06)
            box = tuple(
                slice(max(0, int(m - r)), min(n, int(m + r) + 2)) for m, r, n in zip(middle, reach, shape, strict=True)
            )
            squares = [
                ((axis - m) / r).astype(np.float32) ** 2
                for axis, m, r in zip(np.ogrid[box], middle, reach, strict=True)
            ]
            labels[box][sum(squares) < 1] = label + 1
    return Workload(*maps, spacing)


def read(path):
    image = nibabel.load(DATA / path)
    return np.ascontiguousarray(image.dataobj, np.uint8).T.copy()[None], tuple(
        map(float, image.header.get_zooms()[::-1])
    )


def real(folder, name, stand_in, suffix=""):
    if not DATA:
        return organs(*stand_in)
    return Workload(read(f"{folder}/prediction/{name}.nii.gz")[0], *read(f"{folder}/reference/{name}{suffix}.nii.gz"))


def hippocampus():
    labels, spacing = (
        read("hippocampus/labelsTr/hippocampus_075.nii.gz") if DATA else organs((41, 47, 32), 2, (1, 1, 1))[1:]
    )
    return Workload(np.roll(labels, 1, axis=1), labels, spacing)


def head_neck():
    return real("head_neck", "0522c0251", ((119, 512, 512), 21, (2.5, 0.98, 0.98)))


def brain_mets(case="01325", shape=(176, 512, 512)):
    return real("brain_mets", f"BraTS-MET-{case}-000", (shape, 3, (1, 0.5, 0.5)), "-seg")


def with_islands(workload):
    pred = workload.pred.copy()
    random = np.random.default_rng(1)
    for label in np.unique(pred)[1:].repeat(3):
        pred[(0, *(slice(start, start + 2) for start in random.integers(0, np.subtract(pred.shape[1:], 2))))] = label
    return workload._replace(pred=pred)


def noise(shape=(96, 128, 128), classes=4):
    return Workload(*np.random.default_rng(2).integers(0, classes, (2, 1, *shape), np.uint8), (2.0, 0.8, 0.8))


def balls(first, second, apart):
    z, y, x = np.ogrid[-80:80, -85:85, -90:90]
    pair = [z**2 + y**2 + (x - shift) ** 2 < radius**2 for radius, shift in ((first, -apart), (second, apart))]
    return Workload(*np.array(pair, np.uint8)[:, None], (1.0, 1.0, 1.0))


def converted(workload, convert):
    return Workload(convert(workload.pred), convert(workload.target), workload.spacing)


def logits_for(labels, classes):
    """As from a trained network: mostly right, and unsure now and then."""
    logits = 2 * np.random.default_rng(3).standard_normal((len(labels), classes, *labels.shape[1:]), np.float32)
    for label in range(classes):
        logits[:, label] += 10 * (labels == label).astype(np.float32)
    return logits


HEADLINE = {
    "hippocampus": hippocampus,
    "whole_body": lambda: real("whole_body", "example", ((30, 101, 122), 40, (3, 3, 3))),
    "brain_mets": brain_mets,
    "head_neck": head_neck,
    "head_neck, stray islands": lambda: with_islands(head_neck()),
    "noise": noise,
}
FURTHER = {
    "64 images of 128×160": lambda: organs((128, 160), 3, (0.7, 0.9), cases=64),
    "2048×2048 slide": lambda: organs((2048, 2048), 5, (0.25, 0.25)),
    "head_neck, int64": lambda: converted(head_neck(), lambda labels: labels.astype(np.int64)),
    "head_neck, Fortran order": lambda: converted(head_neck(), np.asfortranarray),
    "noise against organs": lambda: organs((96, 128, 128), 3, (2, 0.8, 0.8))._replace(pred=noise().pred),
    "far-apart balls": lambda: balls(30, 35, 45),
    "concentric balls": lambda: balls(40, 75, 0),
}
