"""One set of cases with a known score, wrapped at random in step outputs, batch forms, transforms and batch sizes."""

import ast
import random
import re

import brute
import lightning.pytorch as L
import monai.transforms as mt
import numpy as np
import scenes
import torch
from monai.data import DataLoader, Dataset, MetaTensor, decollate_batch
from torch.nn.functional import one_hot

from seg_lightning_metrics import InputError, SegmentationCallback

CASES = scenes.cases()
KEYS = ["image", "label"]


def known_scalars():
    """By brute force."""
    scores = [
        brute.scores(
            case["image"].argmax(0).numpy() == label, case["label"][0].numpy() == label, case["spacing"].numpy()
        )
        for case in CASES
        for label in (1, 2)
    ]
    means = {f"{name}/mean": np.mean([score[name] for score in scores]) for name in ("dice", "hd95")}
    return means | {"cases": len(CASES)}


def with_affine(case):
    affine = torch.diag(torch.cat([case["spacing"], torch.ones(1)]))
    meta = {"original_affine": affine.numpy(), "spatial_shape": np.array(case["label"].shape[1:])}
    return {key: MetaTensor(case[key], affine, dict(meta)) for key in KEYS}


def field_of_view(case):
    return torch.ones_like(case["label"])


# How a case becomes an item, before any transform.
ITEMS = {
    "spacing as a tensor": lambda case: case,
    "spacing as a tuple": lambda case: case | {"spacing": tuple(case["spacing"].tolist())},
    "affine": with_affine,
    "affine and spacing": lambda case: with_affine(case) | {"spacing": case["spacing"]},
    "affine and an old spacing": lambda case: with_affine(case) | {"spacing": 2 * case["spacing"]},
}
TRANSFORMS = {
    "none": lambda item: item,
    "flip": mt.Flipd(KEYS, 1),
    "orientation": mt.Orientationd(KEYS, "SLP", labels=None),
    "quarter turn": mt.Rotate90d(KEYS, 1, (0, 2)),
    "transposed": mt.Transposed(KEYS, (0, 3, 1, 2)),
    "permute": mt.Lambdad(KEYS, lambda image: image.permute(0, 2, 3, 1)),
    "flip, then transposed": mt.Compose([mt.Flipd(KEYS, 0), mt.Transposed(KEYS, (0, 1, 3, 2))]),
}


def renamed(name):
    return lambda item: {name if key == "label" else key: value for key, value in item.items()}


def in_a_tuple(item):
    return item["image"], item["label"], *([item["spacing"]] if "spacing" in item else [])


# The item's last form, and where a step then finds the image and the label.
BATCHES = {
    **{name: (renamed(name), "image", name) for name in ("label", "labels", "targets", "masks", "gt", "segmentation")},
    "label and field of view": (lambda item: item | {"mask": field_of_view(item)}, "image", "label"),
    "unknown name and field of view": (
        lambda item: renamed("vessels")(item) | {"mask": field_of_view(item)},
        "image",
        "vessels",
    ),
    "tuple": (in_a_tuple, 0, 1),
    "tuple with a field of view": (lambda item: (item["image"], field_of_view(item), *in_a_tuple(item)[1:]), 0, 2),
}


def as_masks(labels):
    return one_hot(labels[:, 0].long(), 3).movedim(-1, 1)


def cleaned(logits):
    labels = logits.argmax(1)
    labels[..., 0] = 0
    return labels


STEPS = {
    "logits": lambda logits, label: logits,
    "probabilities": lambda logits, label: logits.softmax(1),
    "two passes added": lambda logits, label: logits.softmax(1) + logits.softmax(1),
    "labels": lambda logits, label: logits.argmax(1),
    "list of cases": lambda logits, label: decollate_batch(logits),
    "channels last": lambda logits, label: (logits.movedim(1, -1), label[:, 0]),
    "loss and logits": lambda logits, label: (logits.mean(), logits),
    "logits and label": lambda logits, label: (logits, label),
    "logits and cast label": lambda logits, label: (logits, label[:, 0].float()),
    "logits and one-hot label": lambda logits, label: {"predictions": logits, "targets": as_masks(label)},
    "logits and their argmax": lambda logits, label: (logits, logits.argmax(1)),
    "logits and their one-hot argmax": lambda logits, label: {
        "logits": logits,
        "seg": as_masks(logits.argmax(1, True)),
    },
    "logits and a cleaned argmax": lambda logits, label: {"logits": logits, "mask": cleaned(logits)},
    "logits and preds": lambda logits, label: {"preds": logits.argmax(1), "logits": logits},
    "label, then labels": lambda logits, label: (label, logits.argmax(1)),
    "permuted in the step": lambda logits, label: (logits.transpose(2, 4), label.transpose(2, 4)),
}


def pipeline(seed):
    """A description, a loader and a step."""
    chosen = random.Random(seed)
    item = chosen.choice(list(ITEMS))
    transform = chosen.choice(list(TRANSFORMS)) if "affine" in item else "none"
    batch = chosen.choice(list(BATCHES))
    step = list(STEPS)[seed % len(STEPS)]
    batch_size = chosen.choice([1, 2, 3, 5])
    last_form, image_key, label_key = BATCHES[batch]
    items = [last_form(TRANSFORMS[transform](ITEMS[item](case))) for case in CASES]
    loader = DataLoader(Dataset(items), batch_size=batch_size)
    description = f"{item}; {transform}; {batch}; {step}; batch size {batch_size}"
    return description, loader, lambda batch: STEPS[step](batch[image_key], batch[label_key])


def validate(loader, step, devices=1, trainer=(), **options):
    callback = SegmentationCallback(figures_every=0, worst_cases=0, **options)
    callback.on_validation_end = lambda *arguments: None  # saving the report would take most of the time
    trainer = L.Trainer(callbacks=[callback], devices=devices, **scenes.BARE | dict(trainer))
    trainer.validate(scenes.Module(step), loader, verbose=False)
    return callback.report


def suggested_options(error):
    return [
        {name: ast.literal_eval(value)} for name, value in re.findall(r"(\w+)=('[^']*'|False|True|\d+)", str(error))
    ]


def outcomes(loader, step, devices, options=()):
    """The scalars of a run or, after an error, those of the runs with each option that it suggests."""
    options = dict(options)
    try:
        scalars = validate(loader, step, devices, metrics=["dice", "hd95"], **options).scalars
    except InputError as error:
        untried = [more for more in suggested_options(error) if not more.keys() & options.keys()]
        return [outcome for more in untried for outcome in outcomes(loader, step, devices, options | more)]
    return [(options, scalars)]


def problem_of(seed, devices=1):
    """None if the pipeline gives the known score, at once or with an option that its error suggests."""
    description, loader, step = pipeline(seed)
    found = outcomes(loader, step, devices)
    known = known_scalars()
    if any(np.allclose([scalars[key] for key in known], list(known.values())) for _, scalars in found):
        return None
    return f"{description}: {found}, but {known} is right"
