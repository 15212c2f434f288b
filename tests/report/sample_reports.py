"""Reports with known values, for the tests in this folder."""

import numpy as np
import scenes

from seg_lightning_metrics import evaluate

ODD_CLASSES = ["background", "<b>x</b> | $_&%", "=肝\x1b"]
ODD_IDS = ["=1+1|' x'!A0", "007", "NA"]


def with_dice(hits, ids=None, size=20, **options):
    """Each class of each case has `size` reference voxels, of which `hits[case][class]` are predicted."""
    hits = np.array(hits)
    cases, classes = hits.shape
    target = np.empty((cases, classes, size), np.uint8)
    target[:] = np.arange(1, classes + 1)[:, None]
    pred = target * (np.arange(size) < hits[..., None])
    return evaluate(pred, target, case_id=ids, **{"metrics": "dice"} | options)


def dice_of(hits, size=20):
    """The values of `with_dice`."""
    return 2 * np.array(hits) / (size + np.array(hits))


def rich_report():
    """With every kind of metric and figure, an infinite distance, and names that need escaping."""
    items = scenes.cases(3)
    for item, name in zip(items, ODD_IDS, strict=True):
        item["case_id"] = name
    items[1]["image"][2] = -9  # so the second class is missed
    return scenes.expected(
        items,
        classes=ODD_CLASSES,
        metrics="dice hd95 tp auc_pooled pixel_accuracy volume_error lesion_f1",
        missing_distance="inf",
        worst_cases=2,
        image=[item["image"] for item in items],
    )
