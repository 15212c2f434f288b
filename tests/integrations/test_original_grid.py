"""space="original" against MONAI's own inverse: every voxel of the file is kept, but for those that a crop left out."""

import nibabel
import numpy as np
import pytest
import scenes
import torch
from lightning.pytorch import Trainer
from monai import transforms as mt
from monai.data import DataLoader, Dataset
from scipy.spatial.transform import Rotation

from seg_lightning_metrics import SegmentationCallback

KEY = "label"
LOAD = mt.LoadImaged(KEY, ensure_channel_first=True)


def saved_scan(path, labels, spacing, turn):
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_rotvec(turn).as_matrix() * spacing
    affine[:3, 3] = -31.3, 12.9, 101.7
    nibabel.save(nibabel.Nifti1Image(labels, affine), path)
    return {KEY: path}


def as_logits(labels):
    return torch.cat([-((labels - label) ** 2) - 1 for label in range(3)], dim=1)


def brought_back(folder, data, predict):
    """The callback's prediction on the grid of the file."""
    callback = SegmentationCallback(
        space="original", save_predictions=folder / "saved", metrics="dice", verbose=False, figures_every=0
    )
    module = scenes.Module(lambda batch: {"pred": predict(batch[KEY].as_tensor())})
    Trainer(callbacks=[callback], default_root_dir=folder, **scenes.BARE).validate(
        module, DataLoader(data), verbose=False
    )
    return [np.asarray(nibabel.load(folder / "saved" / item[KEY].name).dataobj) for item in data.data]


def steps_by_name(random, dims):
    """The crops leave some sides whole."""
    start = (random.integers(0, 4, dims) * random.integers(0, 2, dims)).tolist()
    end = [-int(voxels) or None for voxels in random.integers(0, 4, dims) * random.integers(0, 2, dims)]
    return {
        "spacing": mt.Spacingd(KEY, random.uniform(0.6, 1.4, dims).tolist(), mode="nearest"),
        "crop": mt.SpatialCropd(KEY, roi_slices=list(map(slice, start, end))),
        "pad": mt.BorderPadd(KEY, random.integers(0, 4, 2 * dims).tolist()),
        "fit": mt.ResizeWithPadOrCropd(KEY, random.integers(12, 36, dims).tolist()),
        "turn": mt.Orientationd(KEY, "PIL" if dims == 3 else "PL"),
        "flip": mt.Flipd(KEY, [0, dims - 1]),
    }


def has_one_nearest_voxel(loaded, file_shape):
    """A centre that lies halfway between two others may go either way."""
    voxels = np.argwhere(np.ones(file_shape))
    in_space = np.pad(voxels, [(0, 0), (0, 3 - len(file_shape))])
    to_loaded = np.linalg.solve(loaded.affine.numpy(), loaded.meta["original_affine"])
    places = nibabel.affines.apply_affine(to_loaded, in_space)
    return (np.abs(places % 1 - 0.5) > 0.002).all(axis=1).reshape(file_shape)


PIPELINES = [
    "spacing",
    "spacing crop",
    "crop spacing",
    "spacing pad",
    "crop pad",
    "turn spacing fit",
    "crop pad spacing crop turn pad flip",
]


@pytest.mark.slow
@pytest.mark.parametrize("pipeline", PIPELINES)
@pytest.mark.parametrize("dims", [2, 3])
@pytest.mark.parametrize("form", ["labels", "logits"])
def test_every_voxel_is_as_in_monais_inverse(tmp_path, pipeline, dims, form):
    def predict(labels):
        """Its padding is a class too, so that it would show where a crop was."""
        marked = torch.where(labels == 0, 2, labels)
        return marked.long() if form == "labels" else as_logits(marked)

    for seed in range(4):
        random = np.random.default_rng([seed, PIPELINES.index(pipeline), dims, len(form)])
        labels = random.integers(1, 3, (13, 16, 9)[-dims:], np.uint8)
        spacing = np.append(random.uniform(0.4, 1.5, 2), random.uniform(0.5, 5))
        turn = random.normal(size=3) * [0.15 * (dims == 3), 0.15 * (dims == 3), 0.15]
        files = [saved_scan(tmp_path / f"{seed}.nii.gz", labels, spacing if dims == 3 else np.roll(spacing, -1), turn)]
        steps = steps_by_name(random, dims)
        data = Dataset(files, mt.Compose([LOAD, *(steps[name] for name in pipeline.split())]))
        loaded = data[0]
        loaded[KEY][loaded[KEY] == 0] = 2
        is_clear = has_one_nearest_voxel(loaded[KEY], labels.shape)
        expected = data.transform.inverse(loaded)[KEY][0].numpy()

        (found,) = brought_back(tmp_path, data, predict)
        np.testing.assert_array_equal(found > 0, expected > 0)
        np.testing.assert_array_equal(found[is_clear], expected[is_clear])


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("more", [[], [mt.DivisiblePadd(KEY, 8), mt.Resized(KEY, (48, 40, 64), mode="nearest-exact")]])
def test_a_perfect_prediction_of_an_oblique_scan_keeps_its_end_slices(tmp_path, more, lazy):
    labels = np.zeros((14, 16, 8), np.uint8)
    labels[4:11, 3:12] = 1
    turns = np.random.default_rng(1).normal(size=(6, 3)) * 0.1
    files = [saved_scan(tmp_path / f"{case}.nii.gz", labels, (1, 1, 4), turn) for case, turn in enumerate(turns)]
    steps = mt.Compose([LOAD, mt.Spacingd(KEY, 1.0, mode="nearest"), *more], lazy=lazy)
    for found in brought_back(tmp_path, Dataset(files, steps), as_logits):
        assert found[5:10, 4:11].all() and not found[:3].any()


def test_a_last_slice_halfway_to_the_next_voxel_is_kept(tmp_path):
    """Eight slices of 1 mm become four of 2 mm, which end at the centre of the last. This needs no rotation."""
    labels = np.ones((8, 10, 12), np.uint8)
    files = [saved_scan(tmp_path / "a.nii.gz", labels, (1, 1, 1), (0, 0, 0))]
    data = Dataset(files, mt.Compose([LOAD, mt.Spacingd(KEY, 2.0, mode="nearest")]))
    assert brought_back(tmp_path, data, torch.Tensor.long)[0].all()
