"""Which tensor the callback takes for the reference."""

import pytest
import scenes
import torch
from pipelines import as_masks, cleaned, validate
from torch.nn.functional import interpolate, pad
from torch.utils.data import DataLoader

from seg_lightning_metrics import InputError, evaluate

CASES = scenes.cases()
LOGITS, LABELS, SPACINGS = (torch.stack([case[key] for case in CASES]) for key in ("image", "label", "spacing"))
EXPECTED = evaluate(LOGITS, LABELS, spacing=SPACINGS).scalars


def run(step, items=CASES, batch_size=2, **options):
    return validate(DataLoader(items, batch_size), lambda batch: step(batch["image"], batch["label"]), **options)


@pytest.mark.parametrize(
    "step",
    [
        lambda logits, label: (logits, logits.argmax(1)),
        lambda logits, label: {"logits": logits, "mask": logits.argmax(1, keepdim=True).float()},
        lambda logits, label: {"logits": logits, "label": as_masks(logits.argmax(1, keepdim=True))},
        lambda logits, label: (label, logits),
    ],
)
def test_a_steps_own_prediction_is_not_its_reference(step):
    report = run(step)
    assert report.scalars == EXPECTED
    assert report.sources["reference"] == "batch['label']"


def test_a_cleaned_up_prediction_is_an_error_that_names_both_options():
    def step(logits, label):
        return {"logits": logits, "seg": cleaned(logits)}

    with pytest.raises(InputError, match="target_key='batch.label'.*target_key='output.seg'"):
        run(step)
    assert run(step, target_key="batch.label").scalars == EXPECTED
    assert run(step, target_key="output.seg").scalars["dice/mean"] > 0.9


def test_a_key_that_both_the_output_and_the_batch_have_is_checked():
    assert (
        run(lambda logits, label: {"logits": logits, "label": logits.argmax(1)}, target_key="label").scalars == EXPECTED
    )


def test_a_step_that_replaces_the_batchs_reference():
    def replacing(new_label, **options):
        def step(batch):
            batch["label"] = new_label(batch)
            return batch["image"]

        return validate(DataLoader(CASES, 2), step, **options).scalars

    assert replacing(lambda batch: as_masks(batch["label"])) == EXPECTED
    assert replacing(lambda batch: batch["image"].argmax(1)) == EXPECTED
    with pytest.raises(InputError, match="replaces batch.*target_key='batch.label'"):
        replacing(lambda batch: cleaned(batch["image"]))
    assert replacing(lambda batch: cleaned(batch["image"]), target_key="batch.label")["dice/mean"] > 0.9


def test_a_network_that_predicts_nothing_does_not_give_the_reference():
    """All background is also what a step gives that drops every label."""

    def step(logits, label):
        logits = logits - torch.tensor([0, 99, 99]).view(3, 1, 1, 1)
        return logits, logits.argmax(1)

    assert run(step).scalars["dice/mean"] == 0


def test_a_step_that_returns_its_prediction_is_noticed_where_the_batch_has_no_known_reference():
    items = [{"image": case["image"], "drawn": case["label"]} for case in CASES]
    with pytest.raises(InputError, match="exactly what the prediction decides"):
        validate(DataLoader(items, 2), lambda batch: (batch["image"], batch["image"].argmax(1)))
    report = validate(DataLoader(items, 2), lambda batch: (batch["image"], batch["drawn"].float()))
    assert report.scalars["dice/mean"] == EXPECTED["dice/mean"]


def regions(label):
    return torch.cat([label > 0, label == 2], dim=1)


@pytest.mark.parametrize(
    ("step", "options"),
    [
        (lambda logits, label: (logits[:, 2:] - 1, label == 2), {}),
        (lambda logits, label: (logits[:, [0, 2, 1]], (3 - label) % 3), {}),
        (lambda logits, label: (logits[:, 1:], regions(label)), {}),
        (lambda logits, label: (logits, as_masks(label).bool()), {}),
        (lambda logits, label: (logits, label.masked_fill(label == 2, 255)), {"ignore_index": 255}),
        (lambda logits, label: (logits[..., 1:-1], label[..., 1:-1]), {}),
        (lambda logits, label: (logits.flip(2, 4), label.flip(2, 4)), {}),
        (lambda logits, label: (pad(logits, (0, 3)), pad(label, (0, 3))), {}),
    ],
)
@pytest.mark.parametrize("batch_size", [1, 5])
def test_the_reference_in_another_form_is_taken(step, options, batch_size):
    report = run(step, batch_size=batch_size, **options)
    assert report.scalars == pytest.approx(
        evaluate(*step(LOGITS, LABELS), spacing=SPACINGS, **options).scalars, nan_ok=True
    )
    assert report.sources["reference"] == "output[1]"


def test_a_relabelled_reference_may_be_empty_in_most_cases():
    items = [case | {"label": case["label"].clamp(max=1 + (index == 4))} for index, case in enumerate(CASES)]
    report = run(lambda logits, label: (logits[:, 2:], label == 2), items, batch_size=1)
    assert report.results.counts.reference[:, 0].astype(bool).tolist() == [False] * 4 + [True]


def test_soft_labels_may_be_thresholded_in_the_step():
    noise = torch.rand(LABELS.shape[1:], generator=torch.Generator().manual_seed(0))
    items = [case | {"label": 0.6 * (case["label"] == 1) + 0.4 * noise} for case in CASES]
    report = run(lambda logits, label: (logits[:, 1:2], label > 0.5), items)
    assert report.scalars == evaluate(LOGITS[:, 1:2], LABELS == 1, spacing=SPACINGS).scalars


def test_a_resized_reference_is_taken_with_the_spacing_that_the_step_gives():
    def step(batch):
        logits, label = (interpolate(batch[key].float(), scale_factor=2) for key in ("image", "label"))
        return {"logits": logits, "label": label, "spacing": batch["spacing"] / 2}

    report = validate(DataLoader(CASES, 2), step, metrics=["reference_volume"])
    assert report.scalars == pytest.approx(
        evaluate(LOGITS, LABELS, spacing=SPACINGS, metrics="reference_volume").scalars
    )


@pytest.mark.parametrize("name", ["labels", "targets", "masks", "gt", "segmentation"])
def test_the_usual_names(name):
    items = [{"image": case["image"], name: case["label"], "spacing": case["spacing"]} for case in CASES]
    report = validate(DataLoader(items, 2), lambda batch: {"predictions": batch["image"]})
    assert report.scalars == EXPECTED
    assert report.sources == {
        "prediction": "output['predictions'] (softmax logits)",
        "reference": f"batch['{name}']",
        "spacing": "batch['spacing']",
        "case_id": "none, so cases are numbered",
    }


def test_a_mask_beside_other_labels_is_one_of_two_candidates():
    items = [{"image": case["image"], "vessels": case["label"], "mask": case["label"] >= 0} for case in CASES]
    with pytest.raises(InputError, match="target_key='batch.mask' or target_key='batch.vessels'"):
        validate(DataLoader(items, 2), scenes.image_of)


def test_candidates_that_agree_are_one():
    items = [case | {"seg": case["label"].float(), "weights": torch.rand(1, 6, 10, 13)} for case in CASES]
    assert validate(DataLoader(items, 2), scenes.image_of).scalars == EXPECTED


def test_metadata_is_kept_with_each_case():
    items = [case | {"site": "AB"[index % 2], "age": 60 + index} for index, case in enumerate(scenes.with_ids(CASES))]
    report = validate(DataLoader(items, 2, shuffle=True), scenes.image_of, metadata_keys=["site", "age"])
    assert report.metadata.values.tolist() == [[f"case{index}", "AB"[index % 2], 60 + index] for index in range(5)]
