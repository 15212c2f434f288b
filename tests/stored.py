"""The real cases, read as they were for the tables of other tools' values."""

import numpy as np
import pandas as pd
import SimpleITK as sitk
from PIL import Image

from seg_lightning_metrics import evaluate

BRATS_REGIONS = {"WT": [1, 2, 3], "TC": [1, 3], "ET": 3}


def read_volume(path):
    image = sitk.ReadImage(path)
    return sitk.GetArrayFromImage(image), image.GetSpacing()[::-1]


def read_case(data, dataset, case):
    """The prediction, the reference and the spacing."""
    if dataset == "axons":
        greys = [Image.open(data / dataset / side / f"{case}.png").convert("L") for side in ("prediction", "reference")]
        return *(np.digitize(grey, [100, 200]) for grey in greys), (1, 1)
    if dataset == "hippocampus":
        reference, spacing = read_volume(data / dataset / f"labelsTr/{case}.nii.gz")
        return np.roll(reference, (1, 0, -1), (0, 1, 2)), reference, spacing
    if dataset == "whole_body_swapped":
        pred, reference, spacing = read_case(data, "whole_body", case)
        return reference, pred, spacing
    (reference_file,) = (data / dataset / "reference").glob(f"{case}*")
    return read_volume(data / dataset / f"prediction/{case}.nii.gz")[0], *read_volume(reference_file)


def scores_for(table, data, **options):
    """Our values for each row of a table that has the columns dataset, case and class."""
    found = []
    for (dataset, case), rows in table.groupby(["dataset", "case"]):
        pred, reference, spacing = read_case(data, dataset, case)
        classes = BRATS_REGIONS if dataset == "brain_mets" else {str(label): int(label) for label in rows["class"]}
        report = evaluate(pred[None], reference[None], **{"spacing": spacing, "classes": classes} | options)
        found.append(report.cases.set_index("class").loc[rows["class"].astype(str)].set_index(rows.index))
    return pd.concat(found).loc[table.index]
