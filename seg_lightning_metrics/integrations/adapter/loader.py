"""What a loader tells about its batches that the batches themselves do not."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

_PADDING_COLLATES = ("pad_list_data_collate", "PadListDataCollate")
_USUAL_COLLATES = ("default_collate", "list_data_collate", *_PADDING_COLLATES)


class LoaderFacts(NamedTuple):
    usual_collate: bool = False  # every entry of the loader's batches has a row for each case
    pads: bool = False
    has_default_affines: bool = False  # the loader's TorchIO subjects were made from tensors, with no spacing

    @classmethod
    def of(cls, loader: object) -> LoaderFacts:
        collate = getattr(loader, "collate_fn", None)
        collate = getattr(collate, "func", collate)  # of a partial
        name = getattr(collate, "__name__", type(collate).__name__)
        is_torchio = type(loader).__name__ == "SubjectsLoader"
        usual_collate = (name in _USUAL_COLLATES or is_torchio) and getattr(loader, "batch_sampler", None) is not None
        return cls(usual_collate, name in _PADDING_COLLATES, _has_default_affines(getattr(loader, "dataset", None)))


def _has_default_affines(dataset: object) -> bool:
    """TorchIO's batches have no record of its transforms, but its data sets have the subjects from before them."""
    while not hasattr(dataset, "dry_iter"):
        dataset = getattr(dataset, "dataset", getattr(dataset, "subjects_dataset", None))  # in a Subset or a Queue
        if dataset is None:
            return False
    images = [image for subject in dataset.dry_iter() for image in subject.get_images(intensity_only=False)]
    return all(image.path is None and np.array_equal(image.affine, np.eye(4)) for image in images)
