"""Small label files for the tests of `files/`. Arrays are (z, y, x)."""

from pathlib import Path

import brute
import nibabel
import numpy as np
import SimpleITK as sitk
from PIL import Image
from pytest import approx

from seg_lightning_metrics import evaluate

SPACING = (2.5, 0.75, 1.25)
ORIGIN = (10, -20, 30)  # x, y, z in LPS
TARGET = brute.blobs(0, (6, 9, 11))
LOGITS = brute.noisy_logits(1, TARGET[None], signal=3)[0]
PRED = LOGITS.argmax(0).astype(np.uint8)
SHAPE = (12, 26, 30)


def boxes(shift=0, labels=(1,)):
    """A box of 6 x 10 x 6 voxels for each label. A shift of 1 gives Dice 0.9 and a Hausdorff distance of 0.75 mm."""
    values = np.zeros(SHAPE, np.uint8)
    for index, label in enumerate(labels):
        values[2:8, 4 + shift : 14 + shift, 2 + 8 * index : 8 + 8 * index] = label
    return values


def square(shift=0):
    """A shift of 2 gives Dice 0.9."""
    values = np.zeros((40, 50), np.uint8)
    values[10:30, 10 + shift : 30 + shift] = 1
    return values


def scan(shape=SHAPE):
    return np.random.default_rng(0).integers(900, size=shape, dtype=np.int16)


def new_path(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return Path(path)


def image_of(values, spacing=SPACING, origin=ORIGIN, vector=False):
    image = sitk.GetImageFromArray(values, isVector=vector)
    image.SetSpacing(spacing[::-1])
    image.SetOrigin(origin[: len(spacing)])
    return image


def write(path, values, compress=True, **header):
    image = values if isinstance(values, sitk.Image) else image_of(values, **header)
    sitk.WriteImage(image, new_path(path), compress)
    return Path(path)


def write_nifti(path, values, affine=None, names=None, **fields):
    """`names` become a table of labels, as TotalSegmentator writes it."""
    image = nibabel.Nifti1Image(values.T, np.diag([*SPACING[::-1], 1]) if affine is None else affine)
    for name, value in fields.items():
        image.header[name] = value
    if names:
        labels = "".join(f'<Label Key="{key}" Red="1"><![CDATA[{name}]]></Label>' for key, name in names.items())
        table = (
            f"<CaretExtension><VolumeInformation><LabelTable>{labels}</LabelTable></VolumeInformation></CaretExtension>"
        )
        image.header.extensions.append(nibabel.nifti1.Nifti1Extension(0, table.encode()))
    nibabel.save(image, new_path(path))
    return Path(path)


def write_picture(path, values, **options):
    Image.fromarray(values).save(new_path(path), **options)
    return Path(path)


def write_segments(path, layers, segments, **header):
    """A segmentation of 3D Slicer. Each segment is its name, its layer and its label."""
    image = image_of(np.stack(layers, axis=-1).astype(np.uint8), vector=True, **header)
    for number, (name, layer, label) in enumerate(segments):
        for key, value in {"Name": name, "Layer": layer, "LabelValue": label}.items():
            image.SetMetaData(f"Segment{number}_{key}", str(value))
    return write(path, image)


def write_series(folder, values, ending=".dcm"):
    """The names of the files are not in the order of the slices."""
    writer = sitk.ImageFileWriter()
    writer.KeepOriginalImageUIDOn()
    writer.SetImageIO("GDCMImageIO")
    for index, plane in enumerate(values):
        image = image_of(plane.astype(np.int16), SPACING[1:])
        tags = {
            "0008|0060": "CT",
            "0020|000e": "1.2.3.4",
            "0020|0037": r"1\0\0\0\1\0",
            "0020|0032": rf"10\-20\{30 + index * SPACING[0]}",
        }
        for tag, value in tags.items():
            image.SetMetaData(tag, value)
        writer.SetFileName(new_path(f"{folder}/{(7 * index) % 13}{ending}"))
        writer.Execute(image)
    return Path(folder)


def assert_scores(report, pred=PRED, target=TARGET, spacing=SPACING, **options):
    """The report of the files must equal the report of the arrays that they were written from."""
    expected = evaluate(pred[None], target[None], spacing=spacing, spatial_dims=target.ndim, **options)
    assert report.scalars == approx(expected.scalars, rel=1e-6, nan_ok=True)
    assert report.protocol["unit"] == expected.protocol["unit"]
