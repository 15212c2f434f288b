"""Write the generated files that the manual's examples use: `python docs/sample_data.py FOLDER`."""

import sys
from pathlib import Path

import nibabel
import numpy as np
from scipy.ndimage import gaussian_filter

from seg_lightning_metrics.experiment.phantoms import phantom

CASES = 20
BRIGHTNESS = np.array([0.0, 1.0, -0.9, 2.2])  # of background, organ, tumour and vessel


def predict(scan, blur):
    """A stand-in for a network: each voxel gets the class that is nearest in brightness."""
    blurred = gaussian_filter(scan, blur)
    return np.abs(blurred[..., None] - BRIGHTNESS).argmin(axis=-1).astype(np.uint8)


def write(folder):
    rows = ["case,patient,site"]
    for number in range(CASES):
        case = phantom(number)
        name = f"case{number:02}"
        scan = case["image"][0].numpy()
        images = {
            "imagesTr": scan,
            "labelsTr": case["label"][0].byte().numpy(),
            "predictions": predict(scan, blur=0.8),
            "other_predictions": predict(scan, blur=1.2),
        }
        affine = np.diag([*case["spacing"].numpy(), 1])
        for subfolder, voxels in images.items():
            Path(folder, subfolder).mkdir(parents=True, exist_ok=True)
            nibabel.save(nibabel.Nifti1Image(voxels, affine), Path(folder, subfolder, f"{name}.nii.gz"))
        site = "north" if number < CASES / 2 else "south"
        rows.append(f"{name},patient{number:02},{site}")
    Path(folder, "cases.csv").write_text("\n".join(rows) + "\n")


if __name__ == "__main__":
    write(sys.argv[1])
