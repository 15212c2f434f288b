"""Slow, plain answers about objects, from dense tables, and inputs to ask them about."""

import brute
import numpy as np
from scipy import ndimage
from scipy.optimize import linear_sum_assignment


def components(mask, connectivity=26):
    rank = {4: 1, 6: 1, 8: 2, 18: 2, 26: 3}[connectivity]
    return ndimage.label(mask, ndimage.generate_binary_structure(mask.ndim, rank))[0]


def cells(seed, shape, count, ids=None):
    """A predicted and a reference map of touching cells. The prediction has other ids, and a few other cells."""
    random = np.random.default_rng(seed)
    centres = random.uniform(0, shape, (count, len(shape)))
    radius = 0.6 * (np.prod(shape) / count) ** (1 / len(shape))
    voxels = np.moveaxis(np.indices(shape), 0, -1)[..., None, :]
    id_maps = []
    for own in (centres + random.normal(0, radius / 3, centres.shape), centres):
        distances = np.linalg.norm(voxels - own[random.random(count) < 0.9], axis=-1)
        own_ids = 1 + random.choice(ids or count, count, replace=False)
        nearest = own_ids[distances.argmin(axis=-1)] if distances.size else 0
        id_maps.append(np.where(distances.min(axis=-1, initial=np.inf) < radius, nearest, 0))
    return id_maps


def masks_of(id_map):
    return [id_map == value for value in np.unique(id_map) if value]


def iou_table(references, preds):
    table = [[(one & other).sum() / (one | other).sum() for other in preds] for one in references]
    return np.reshape(table, (len(references), len(preds)))


def pairs(iou, least, rule):
    is_enough = (iou >= least) & (iou > 0)
    if rule == "greedy":
        chosen = []
        for row, column in sorted(np.argwhere(is_enough).tolist(), key=lambda pair: -iou[tuple(pair)]):
            if all(row != other_row and column != other_column for other_row, other_column in chosen):
                chosen.append((row, column))
        return chosen
    gains = {
        "optimal": is_enough + iou / (2 * max(min(iou.shape), 1)),
        "dice": is_enough * 2 * iou / (1 + iou),
        "detection": is_enough * (1 + iou),
    }[rule]
    return [pair for pair in zip(*linear_sum_assignment(gains, maximize=True), strict=True) if is_enough[pair]]


def instance_scores(pred_ids, reference_ids, spacing, least, rule, missing):
    """Of two id maps that are not empty."""
    references = masks_of(reference_ids)
    preds = masks_of(pred_ids)
    iou = iou_table(references, preds)
    chosen = pairs(iou, least, rule)
    of_pairs = [brute.scores(preds[column], references[row], spacing, tolerance=1.3) for row, column in chosen]
    tp = len(chosen)
    fp = len(preds) - tp
    fn = len(references) - tp

    def mean(name, otherwise):
        return np.mean([scores[name] for scores in of_pairs]) if tp else otherwise

    return {
        "instance_tp": tp,
        "instance_fp": fp,
        "instance_fn": fn,
        "instance_precision": tp / (tp + fp),
        "instance_recall": tp / (tp + fn),
        "instance_f1": 2 * tp / (2 * tp + fp + fn),
        "cell_ap": tp / (tp + fp + fn),
        "sq": mean("iou", 0),
        "pq": mean("iou", 0) * tp / (tp + fp / 2 + fn / 2),
        "instance_dice": mean("dice", 0),
        "instance_hd95": mean("hd95", missing),
        "instance_nsd": mean("nsd", 0),
    }


def component_scores(pred_ids, reference_ids):
    """In voxels, of two id maps that are not empty."""
    references = masks_of(reference_ids)
    preds = masks_of(pred_ids)
    iou = iou_table(references, preds)
    best = [(one, row.argmax()) for one, row in zip(references, iou, strict=True) if row.any()]
    missed = sum(one.sum() for one, row in zip(references, iou, strict=True) if not row.any())
    unused = sum(other.sum() for column, other in enumerate(preds) if column not in [taken for _, taken in best])
    shared = sum((one & preds[column]).sum() for one, column in best)
    united = sum((one | preds[column]).sum() for one, column in best)

    nearest = ndimage.distance_transform_edt(reference_ids == 0, return_distances=False, return_indices=True)
    territories = [one[tuple(nearest)] & (pred_ids > 0) for one in references]
    dice = [2 * (one & own).sum() / (one.sum() + own.sum()) for one, own in zip(references, territories, strict=True)]
    return {
        "aji": shared / (united + missed + unused),
        "count_error": abs(len(preds) - len(references)),
        "fp_volume": sum(other.sum() for other, column in zip(preds, iou.T, strict=True) if not column.any()),
        "fn_volume": missed,
        "cc_dice": np.mean(dice),
    }


def candidates(probabilities, reference, least):
    """The confidence of each found lesion and of each false candidate, and the number of lesions."""
    references = masks_of(components(reference))
    preds = masks_of(components(probabilities > 0.5))
    iou = iou_table(references, preds)
    right = [probabilities[preds[column]].max() for _, column in pairs(iou, least, "detection")]
    wrong = [probabilities[other].max() for other, column in zip(preds, iou.T, strict=True) if not any(column >= least)]
    return right, wrong, len(references)


def lesion_probabilities(seed, cases, shape):
    """Probabilities with many ties, and references of which some are empty."""
    random = np.random.default_rng(seed)
    field, error = ndimage.gaussian_filter(random.normal(size=(2, cases, *shape)), 1.3, axes=range(2, 2 + len(shape)))
    field = field / field.std() - random.uniform(1.4, 4.4, (cases,) + (1,) * len(shape))
    log_odds = 3 * (field + 0.45 * error / error.std())
    return np.round(1 / (1 + np.exp(-log_odds)), 2), field > 0
