"""A few numbers that tell whether two cases are the same."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..inputs.arrays import sample_values
from ..inputs.case_batch import CaseBatch

_SAMPLED_SCORES = 32
_SCORE_ERROR = 0.02  # as a share of the largest score. Half precision and another batch can change a score this much


class Fingerprint(NamedTuple):
    reference: int  # a checksum of its voxels and its grid
    pred: int  # a checksum of its labels
    scores: bytes  # a sample of the scores as float32, if there are any
    reference_voxels: int
    predicted_voxels: int
    kernels: str = ""  # the checksums of two back ends cannot be compared, and then the counts must do

    @property
    def has_varied_scores(self) -> bool:
        """Scores as a network gives them, unlike masks that were only scaled."""
        return len(set(self._scores.tolist())) > _SAMPLED_SCORES // 4

    @property
    def is_distinctive(self) -> bool:
        """Whether another case is unlikely to have this fingerprint. All empty label maps of one size share theirs."""
        return bool(self.reference_voxels or self.predicted_voxels) or self.has_varied_scores

    def has_reference_of(self, other: Fingerprint) -> bool:
        if self.kernels != other.kernels:
            return self.reference_voxels == other.reference_voxels
        return self.reference == other.reference

    def matches(self, other: Fingerprint) -> bool:
        """A network's output may differ in its last bits between processes, and then so may a few labels."""
        if not self.has_reference_of(other) or len(self.scores) != len(other.scores):
            return False
        if self.scores != other.scores:
            error = _SCORE_ERROR * np.abs(self._scores).max()
            if not np.isfinite(error) or not np.allclose(self._scores, other._scores, rtol=0, atol=error):
                return False
        if self.pred == other.pred or (
            self.kernels != other.kernels and self.predicted_voxels == other.predicted_voxels
        ):
            return True
        if self.scores == other.scores or not self.has_varied_scores:  # then rounding does not explain the labels
            return False
        return abs(self.predicted_voxels - other.predicted_voxels) <= 10 + 0.01 * self.predicted_voxels

    @property
    def _scores(self) -> np.ndarray:
        return np.frombuffer(self.scores, np.float32)


def fingerprints_of(batch: CaseBatch) -> list[Fingerprint]:
    raw = batch.raw
    assert raw is not None, "only arrays can repeat"
    references = batch.backend.checksums(raw.reference)
    preds = batch.backend.checksums(raw.pred)
    samples = np.empty((len(preds), 0)) if raw.scores is None else sample_values(raw.scores, _SAMPLED_SCORES)
    _, predicted_voxels, reference_voxels = batch.overlap.sum(axis=2).tolist()
    spacings = batch.geometry.spacing.tolist()
    return [
        Fingerprint(
            hash((references[case], *batch.geometry.shape, *spacings[case])),  # numbers hash alike in every process
            preds[case],
            samples[case].tobytes(),
            reference_voxels[case],
            predicted_voxels[case],
            type(raw.reference).__name__,
        )
        for case in range(len(preds))
    ]
