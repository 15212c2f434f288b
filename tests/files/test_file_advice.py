"""Whoever follows the advice of an error about files gets the right number."""

import label_files
import numpy as np
import pytest
from advice import following
from label_files import boxes, square, write
from PIL import Image

from seg_lightning_metrics import evaluate_files


def moved_header():
    write("pred/a.nii.gz", boxes(1), origin=(11, -20, 30))
    write("ref/a.nii.gz", boxes())


def one_fold():
    write("pred/a.nii.gz", boxes(1))
    for case in "ab":
        write(f"ref/{case}.nii.gz", boxes())


def renumbered():
    write("pred/a.nii.gz", boxes(1, labels=(5, 6)))
    write("ref/a.nii.gz", boxes(labels=(1, 2)))


def void_label():
    reference = boxes()
    reference[-1] = 255
    write("pred/a.nii.gz", boxes(1))
    write("ref/a.nii.gz", reference)


def stray_greys():
    noise = np.random.default_rng(0).integers(0, 12, square().shape)
    Image.fromarray(np.where(square(2), 255 - noise, noise).astype(np.uint8)).save(label_files.new_path("pred/a.png"))
    Image.fromarray(255 * square()).save("ref/a.png")


@pytest.mark.parametrize(
    ("write_files", "option"),
    [
        (moved_header, "geometry"),
        (one_fold, "missing"),
        (renumbered, "pred_labels"),
        (void_label, "ignore_index"),
        (stray_greys, "threshold"),
    ],
)
def test_a_shifted_box_has_its_dice_after_the_advice(write_files, option):
    write_files()
    report = following(lambda **given: evaluate_files("pred", "ref", metrics="dice", **given), option)
    assert report.scalars["dice/mean"] == pytest.approx(0.9)
