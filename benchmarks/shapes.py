"""The metrics of shape beside their peers, on the CPU."""

from functools import partial

import numpy as np
from scipy import ndimage
from skimage import measure
from skimage.morphology import skeletonize

from .engine import ours
from .timing import agree, best_of, heading, row, times
from .workloads import brain_mets, head_neck, noise, organs


def betti_numbers(mask):
    components = measure.label(mask, connectivity=mask.ndim, return_num=True)[1]
    euler_number = measure.euler_number(mask, connectivity=mask.ndim)
    cavities = measure.label(~np.pad(mask, 1), connectivity=1, return_num=True)[1] - 1 if mask.ndim == 3 else 0
    return np.array([components, components + cavities - euler_number, cavities])


def betti_errors(pred, reference):
    return np.abs(betti_numbers(pred) - betti_numbers(reference))


def boundary_iou(pred, reference, width):
    """The steps of Metrics Reloaded, which is not on PyPI, written with SciPy."""
    bands = []
    for mask in (pred, reference):
        edge = mask & ~ndimage.binary_erosion(mask)
        bands.append(mask & (ndimage.distance_transform_edt(~edge) < width))
    return [np.count_nonzero(bands[0] & bands[1]) / np.count_nonzero(bands[0] | bands[1])]


def centre_distance(pred, reference, spacing):
    return [np.linalg.norm(np.subtract(ndimage.center_of_mass(pred), ndimage.center_of_mass(reference)) * spacing)]


def cldice(pred, reference):
    skeletons = [skeleton if (skeleton := skeletonize(mask)).any() else mask for mask in (pred, reference)]
    precision = reference[skeletons[0]].mean()
    recall = pred[skeletons[1]].mean()
    return [2 * precision * recall / (precision + recall)]


def on_cropped_masks(score, workload):
    """A peer's scores by label. It gets each label's box, which saves it most of its time on small organs."""

    def run():
        pred = workload.pred[0]
        reference = workload.target[0]
        scores = {}
        boxes = zip(ndimage.find_objects(pred), ndimage.find_objects(reference), strict=False)
        for label, (first, second) in enumerate(boxes, start=1):
            if first and second:
                pairs = zip(first, second, strict=True)
                box = tuple(slice(min(one.start, other.start), max(one.stop, other.stop)) for one, other in pairs)
                scores[label] = score(pred[box] == label, reference[box] == label)
        return scores

    run.needs_no_warm_up = True
    return run


def compare(title, name, workload, metrics, peer_name, peer, **options):
    own, values = best_of(ours(workload, metrics, classes=workload.classes, **options), 0.2)
    time, found = best_of(on_cropped_masks(peer, workload), 0)
    agree(np.stack(values, axis=-1)[0, np.array(list(found)) - 1], list(found.values()))
    row(title, name, own, peer_name, time, times(time / own))


def table():
    heading(
        "Shape, ms. The peers get masks cropped to each class", "Metric", "Workload", "Ours", "Peer", "Its", "Ratio"
    )
    workloads = {
        "head_neck": head_neck(),
        "brain_mets": brain_mets("00217", (155, 240, 240)),
        "noise": noise((64, 96, 128)),
        "2048×2048 slide": organs((2048, 2048), 5, (0.25, 0.25)),
        "noise in 2D": noise((1000, 1200), 2)._replace(spacing=(0.5, 0.7)),
    }
    betti = ["betti0_error", "betti1_error", "betti2_error"]
    for name, workload in workloads.items():
        compare("Betti errors", name, workload, betti, "scikit-image", betti_errors)
    for name, workload in workloads.items():
        peer = partial(boundary_iou, width=2)
        compare("Boundary IoU, width 2", name, workload, ["boundary_iou"], "SciPy", peer, boundary_width=2)
    for name, workload in workloads.items():
        peer = partial(centre_distance, spacing=workload.spacing)
        compare("Centre distance", name, workload, ["centre_distance"], "SciPy", peer)
    for name in ("head_neck", "brain_mets"):
        compare("clDice", name, workloads[name], ["cldice"], "scikit-image", cldice)
