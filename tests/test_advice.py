"""Whoever follows an error's advice gets the right number. The options are taken from the text of the error."""

import dataclasses

import brute
import lightning.pytorch as L
import numpy as np
import pytest
import scenes
import torch
from advice import following
from monai.data import DataLoader, MetaTensor
from pipelines import validate
from torch.nn.functional import interpolate

from seg_lightning_metrics import InputError, SegmentationCallback, evaluate

LABELS = np.stack([brute.blobs(seed, (18, 26), 4, 2) for seed in range(6)])
LESION = (LABELS > 1)[:, None]
REGIONS = np.stack([LABELS > 0, LABELS % 2 == 1, LABELS == 3], axis=1)
HOT = brute.one_hot(LABELS, 4)
VOLUMES = LESION.reshape(2, 3, 18, 26)
INSIDE = np.arange(26) > 0
MOSTLY_BACKGROUND = brute.one_hot(LABELS * (np.arange(26) > 16), 4) * INSIDE


def logits_of(masks):
    return 7.0 * masks - 3.3


@pytest.mark.parametrize(
    ("pred", "target", "options", "option"),
    [
        (logits_of(REGIONS), LABELS, {"classes": ["WT", "TC", "ET"], "activation": "sigmoid"}, "classes"),
        (logits_of(REGIONS), LABELS, {"classes": ["WT", "TC", "ET"]}, "classes"),
        (logits_of(REGIONS), LABELS, {}, "classes"),
        (logits_of(LESION), LABELS // 2 + LABELS // 3, {}, "classes"),
        (logits_of(HOT), np.where(INSIDE, LABELS, 9), {}, "ignore_index"),
        (LABELS, np.where(INSIDE, LABELS, 255), {}, "ignore_index"),
        (logits_of(HOT), LABELS, {"classes": ["sky", "road", "car", "tree"]}, "include_background"),
        (logits_of(MOSTLY_BACKGROUND), MOSTLY_BACKGROUND, {}, "activation"),
        (logits_of(REGIONS), REGIONS, {"activation": "softmax"}, "activation"),
        (logits_of(HOT[:, 1:]), LABELS, {"classes": 4}, "activation"),
        (0.3 + 0.4 * HOT, LABELS, {}, "pred_type"),
        (logits_of(LESION), LESION, {"pred_type": "probabilities"}, "pred_type"),
        (np.where(LESION, 1.02, -0.03) * (0.7 + 0.3 * ~INSIDE), LESION, {}, "pred_type"),
        (REGIONS, REGIONS, {}, "spatial_dims"),
        (2 * VOLUMES, 2 * VOLUMES, {"spatial_dims": 2}, "spatial_dims"),
        (70_000 * LESION[:, 0], 5 * LESION[:, 0], {"metrics": "dice pq"}, "instances"),
    ],
)
def test_a_perfect_prediction_scores_1_after_the_advice(pred, target, options, option):
    report = following(lambda **given: evaluate(pred, target, **given), option, **options)
    assert report.scalars["dice/mean"] == 1


CASES = scenes.cases()
EXPECTED = scenes.expected(CASES, classes=None).scalars


def with_affine(case, index):
    affine = torch.diag(torch.cat([case["spacing"], torch.ones(1)]))
    meta = {"filename_or_obj": f"scan{index}.nii.gz", "original_affine": affine.numpy()}
    return {key: MetaTensor(case[key], affine, dict(meta)) for key in ("image", "label")}


@pytest.mark.parametrize(
    ("items", "step", "option"),
    [
        (CASES, lambda batch: {"pred": batch["image"], "y_hat": batch["image"].flip(1)}, "pred_key"),
        ([case | {"seg": case["label"].flip(1)} for case in CASES], scenes.image_of, "target_key"),
        (CASES, lambda batch: (batch["image"], torch.randint_like(batch["label"], 3)), "target_key"),
        (
            [with_affine(case, 0) | {"spacing": 2 * case["spacing"]} for case in CASES[:1]],
            scenes.image_of,
            "spacing_key",
        ),
        ([tuple(case.values()) for case in CASES], lambda batch: batch[0], "spacing_key"),
    ],
)
def test_a_proposed_key_gives_the_scores_of_the_cases(items, step, option):
    report = following(lambda **given: validate(DataLoader(items, 2), step, **given), option)
    assert report.scalars == pytest.approx(scenes.expected(CASES[: len(items)], classes=None).scalars)


def test_upsampling_is_proposed_for_a_lower_resolution():
    items = [case | {"label": interpolate(case["label"][None].float(), scale_factor=2)[0]} for case in CASES]
    larger = [item | {"image": interpolate(item["image"][None], scale_factor=2, mode="trilinear")[0]} for item in items]
    report = following(lambda **given: validate(DataLoader(items, 2), scenes.image_of, **given), "upsample")
    assert report.scalars == pytest.approx(scenes.expected(larger, classes=None).scalars)


@pytest.mark.parametrize(
    ("logits", "reference"),
    [
        ((3, 1, 8, 12), (3, 8, 12)),
        ((2, 1, 4, 6), (2, 8, 12)),
        ((4, 3, 4, 6), (4, 8, 12)),
        ((3, 1, 8, 12), (1, 4, 8, 12)),
        ((3, 2, 8, 12), (5, 8, 12)),
    ],
)
def test_upsampling_is_not_proposed_for_an_extra_axis(logits, reference):
    items = [{"image": torch.randn(logits), "label": torch.randint(2, reference)}] * 2
    with pytest.raises(InputError, match="extra axis") as refusal:
        validate(DataLoader(items, 2), scenes.image_of)
    assert "upsample" not in str(refusal.value)


@dataclasses.dataclass(slots=True)
class Heads:
    output: torch.Tensor
    auxiliary: dict


class Net(torch.nn.Module):
    def forward(self, image):
        return Heads(image, {"a.b": [image]})


class WithHeads(scenes.Module):
    def __init__(self):
        super().__init__()
        self.net = Net()

    def validation_step(self, batch, batch_idx):
        self.net(batch["image"])


def with_heads(**options):
    callback = SegmentationCallback(pred_from="net", **options)
    loader = DataLoader([with_affine(case, index) for index, case in enumerate(CASES)], 2)
    L.Trainer(callbacks=[callback], fast_dev_run=9, **scenes.BARE).validate(WithHeads(), loader, verbose=False)
    return callback.report


def test_an_error_about_an_output_lists_its_fields():
    with pytest.raises(InputError, match="a Heads of output, auxiliary"):
        with_heads()


@pytest.mark.parametrize("pred_key", ["output", "output.output", "output['auxiliary']['a.b'][0]"])
def test_every_source_in_the_log_line_can_be_typed_as_a_key(pred_key):
    report = with_heads(pred_key=pred_key)
    assert report.scalars == pytest.approx(EXPECTED)
    options = {"prediction": "pred_key", "reference": "target_key", "spacing": "spacing_key", "case_id": "case_id_key"}
    typed = with_heads(**{option: report.sources[part] for part, option in options.items()})
    assert (typed.sources, typed.scalars) == (report.sources, report.scalars)


@pytest.mark.parametrize("target_key", [None, "label", "batch.label", "batch['label']"])
def test_naming_the_reference_keeps_its_spacing(target_key):
    def step(batch):
        batch["label"] = batch["label"].as_tensor()
        return batch["image"].as_tensor()

    loader = DataLoader([with_affine(case, index) for index, case in enumerate(CASES)], 2)
    assert validate(loader, step, target_key=target_key).scalars == pytest.approx(EXPECTED)
