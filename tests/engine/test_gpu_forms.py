"""Every form of input on a GPU: on a card if there is one, and otherwise on its strict stand-in."""

import brute
import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from seg_lightning_metrics import InputError, evaluate

SHAPE = (3, 6, 9)
SPACING = (2.5, 0.7, 1.1)
TARGET = torch.tensor(np.stack([brute.blobs(seed, SHAPE, smoothness=0.7) for seed in (0, 1)])).long()
LOGITS = torch.tensor(brute.noisy_logits(0, TARGET.numpy())).bfloat16().float()  # the same in every precision
LABELS = LOGITS.argmax(1)
REGIONS = {"whole": [1, 2], "core": [2]}
MARKED = torch.where(torch.arange(9) == 0, 254, torch.where(torch.arange(9) == 8, 255, TARGET))  # two ends to ignore


def one_hot(labels):
    return torch.tensor(brute.one_hot(labels.numpy(), 3))


def regions(labels):
    return torch.stack([labels > 0, labels == 2], dim=1)


def signs(masks):
    return masks * 3.0 - 1.5


# Forms in which classes 1 and 2 are LABELS against TARGET: (prediction, reference, options).
PLAIN_FORMS = {
    "labels": (LABELS, TARGET, {"spatial_dims": 3}),
    "labels as bytes and floats": (LABELS.byte()[:, None], TARGET.float()[:, None], {}),
    **{
        f"labels as {dtype}": (LABELS.to(dtype)[:, None], TARGET.to(dtype)[:, None], {})
        for dtype in (torch.int8, torch.uint16, torch.uint32, torch.uint64)
    },
    "logits": (LOGITS, TARGET, {}),
    "logits in float16": (LOGITS.half(), TARGET.to(torch.uint16), {}),
    "logits in bfloat16": (LOGITS.bfloat16(), TARGET, {}),
    "logits with a gradient": (LOGITS.clone().requires_grad_(), TARGET, {}),
    "channels last": (LOGITS.movedim(1, -1).contiguous(), TARGET, {}),
    "channels last in memory": (LOGITS.contiguous(memory_format=torch.channels_last_3d), TARGET, {}),
    "probabilities": (LOGITS.softmax(1), one_hot(TARGET), {}),
    "masks": (one_hot(LABELS).float(), one_hot(TARGET).to(torch.uint16), {}),
    "lists of cases": (list(LOGITS), list(TARGET), {}),
}
OTHER_FORMS = {
    "one channel": (LOGITS[:, 1:2], TARGET == 1, {}),
    "regions": (signs(regions(LABELS)), TARGET, {"classes": REGIONS, "activation": "sigmoid"}),
    "regions as masks": (regions(LABELS), regions(TARGET), {"activation": "sigmoid"}),
    "a threshold": (LOGITS[:, :2], TARGET == 1, {"threshold": 0.7}),
    "2D": (LOGITS[:, :, 1], TARGET[:, 1], {"spacing": SPACING[1:]}),
    "ignored labels": (LOGITS, MARKED.to(torch.uint16), {"ignore_index": [254, 255]}),
    "an ignored channel": (LOGITS, one_hot(TARGET), {"ignore_index": 2}),
    "ids": (
        (LABELS * 70_000).to(torch.uint32)[:, None],
        MARKED.to(torch.uint16)[:, None],
        {"instances": "ids", "ignore_index": [254, 255], "metrics": "dice pq"},
    ),
    "objects and their confidence": (LOGITS, TARGET, {"metrics": "lesion_dice lesion_ap cldice"}),
    "post-processing": (LOGITS, MARKED, {"ignore_index": [254, 255], "postprocess": "largest_component"}),
    "pictures": (LOGITS, TARGET, {"worst_cases": 1, "image": LOGITS[:, :1]}),
    "areas": (LOGITS, TARGET, {"convention": "deepmind", "metrics": "nsd hd95"}),
}
FORMS = PLAIN_FORMS | OTHER_FORMS


def moved(value, device):
    if isinstance(value, list):
        return [moved(item, device) for item in value]
    return value.to(device) if torch.is_tensor(value) else value


def scored(form, pred_device, target_device, **more):
    pred, target, options = FORMS[form]
    options = {name: moved(value, pred_device) for name, value in options.items()}
    options = {"spacing": SPACING, "case_id": ["a", "b"]} | options | more
    return evaluate(moved(pred, pred_device), moved(target, target_device), **options)


def assert_right(report, form):
    """Against the definitions. The other tests compare each of the other forms on the host with its own."""
    if form in OTHER_FORMS:
        expected = scored(form, "cpu", "cpu")
        assert report.scalars == pytest.approx(expected.scalars, rel=1e-5, nan_ok=True)
        brute.assert_same_pictures(report, expected)
        return
    for label in (1, 2):
        masks = (label == LABELS).numpy(), (label == TARGET).numpy()
        by_case = [brute.scores(pred, target, SPACING) for pred, target in zip(*masks, strict=True)]
        for metric in ("dice", "hd95"):
            assert report.scalars[f"{metric}/{label}"] == pytest.approx(np.mean([one[metric] for one in by_case]))
        if FORMS[form][0] is LOGITS:
            scores = LOGITS.double().softmax(1)[:, label].numpy()
            by_case = [roc_auc_score(mask.ravel(), own.ravel()) for mask, own in zip(masks[1], scores, strict=True)]
            assert report.scalars[f"auc/{label}"] == pytest.approx(np.mean(by_case), abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
def test_the_cuda_kernels_score_it(form, gpu, launches, caplog):
    assert_right(scored(form, gpu, gpu), form)
    assert launches.count and not caplog.messages


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("target_is_on_the_host", [False, True])
def test_the_cpu_kernels_score_it_after_a_failure(form, target_is_on_the_host, gpu, launches, caplog):
    launches.fail(RuntimeError("no such kernel"))
    assert_right(scored(form, gpu, "cpu" if target_is_on_the_host else gpu), form)
    assert launches.count == len(caplog.messages) == 1


@pytest.mark.parametrize("form", FORMS)
def test_apples_gpu(form, mps):
    assert_right(scored(form, mps, mps), form)


def test_a_bad_label_is_named(gpu):
    target = TARGET.clone()
    target[1, 2, 3, 4] = 70_000
    with pytest.raises(InputError, match="Case 1: The reference holds 70000"):
        evaluate(LOGITS.to(gpu), target.to(torch.uint32).to(gpu))
