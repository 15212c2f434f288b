"""The number of threads that the kernels use."""

import joblib
import pytest

from seg_lightning_metrics.kernels.host import threads

CORES = min(joblib.cpu_count(), 8)


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, CORES),
        ({"SLURM_CPUS_PER_TASK": "1"}, 1),
        ({"SLURM_CPUS_PER_TASK": "2", "SLURM_NTASKS": "4", "WORLD_SIZE": "4"}, min(CORES, 2)),
        ({"SLURM_CPUS_PER_TASK": "2", "SLURM_NTASKS": "4", "LOCAL_WORLD_SIZE": "2"}, 1),
        ({"SLURM_CPUS_PER_TASK": "1", "SEG_METRICS_THREADS": "3"}, 3),
    ],
)
def test_the_limits_of_a_job_are_kept(variables, expected, monkeypatch):
    for name in ("SEG_METRICS_THREADS", "SLURM_CPUS_PER_TASK", "SLURM_NTASKS", "LOCAL_WORLD_SIZE", "WORLD_SIZE"):
        monkeypatch.delenv(name, raising=False)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert threads() == expected
