"""The areas of surface elements, against the tables of DeepMind and MONAI."""

import subprocess
import sys
from typing import get_args

import nibabel
import numpy as np
import pytest
from monai.metrics.utils import get_code_to_measure_table
from surface_distance.lookup_tables import create_table_neighbour_code_to_surface_area

from seg_lightning_metrics.inputs.space.geometry import Geometry
from seg_lightning_metrics.metrics.shapes.surface_areas import surface_areas
from seg_lightning_metrics.options.declarations import Preset

SPACINGS = [(1, 1, 1), *np.random.default_rng(0).uniform(0.2, 6, (5, 3)).tolist()]


def areas(shape, spacing):
    return surface_areas(Geometry(shape, (0, 1, 2), np.array([spacing], float), 3, "mm", 3))[0]


@pytest.mark.parametrize("spacing", SPACINGS)
def test_all_256_areas(spacing):
    found = areas((4, 5, 6), spacing)
    np.testing.assert_allclose(found, create_table_neighbour_code_to_surface_area(spacing), rtol=1e-14)
    np.testing.assert_allclose(found, get_code_to_measure_table(spacing)[0], rtol=1e-6)  # which is in float32


@pytest.mark.parametrize("spacing", SPACINGS)
def test_all_16_lengths(spacing):
    in_both_planes = 0x11 * np.arange(16)
    found = areas((1, 5, 6), spacing)[in_both_planes]
    np.testing.assert_allclose(found, get_code_to_measure_table(spacing[1:])[0], rtol=1e-6)


@pytest.mark.slow
def test_scoring_files_with_a_preset_imports_neither_monai_nor_torch(tmp_path):
    labels = np.zeros((8, 9, 10), np.uint8)
    labels[2:6, 2:6, 2:7] = 1
    for side, shift in (("prediction", 1), ("reference", 0)):
        (tmp_path / side).mkdir()
        nibabel.save(nibabel.Nifti1Image(np.roll(labels, shift, 0), np.eye(4)), tmp_path / side / "case.nii")
    (tmp_path / "detections").mkdir()
    nibabel.save(nibabel.Nifti1Image(np.float32(0.8) * labels, np.eye(4)), tmp_path / "detections" / "case.nii")
    program = f"""
import sys
from seg_lightning_metrics import evaluate_files

for preset in {get_args(Preset)}:
    evaluate_files("detections" if preset == "picai" else "prediction", "reference", preset=preset).save(preset)
assert evaluate_files("prediction", "reference", convention="deepmind", metrics="hd").scalars["hd/1"] == 1
print("Imported:", sorted(name for name in ("monai", "torch") if name in sys.modules))
"""
    finished = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert finished.stdout.splitlines()[-1:] == ["Imported: []"], finished.stderr
