"""The reference's lesions, counted in bins of their size."""

from __future__ import annotations

import math

import numpy as np
import pandas as pd

from ...inputs.space.geometry import VOLUME_ROUNDING
from ..report_data import ReportData

_MOST_BINS = 8


def reference_lesions(report: ReportData) -> pd.DataFrame:
    """The rows of `Report.objects` that are in a reference. A volume at a bin's lower edge is kept within the bin."""
    lesions = report.objects[report.objects["status"] != "false"]
    return lesions.assign(volume=lesions["volume"] * (1 + VOLUME_ROUNDING))


def bin_edges(lesions: pd.DataFrame) -> np.ndarray:
    """Round sizes, from the finest of these series that needs few bins: 1, 2, 5, 10; 1, 3, 10; 1, 10."""
    lowest = lesions["volume"].min()
    highest = lesions["volume"].max()
    powers = range(math.floor(math.log10(lowest)) - 1, math.floor(math.log10(highest)) + 2)
    for steps in ([1, 2, 5], [1, 3], [1]):
        sizes = np.array([float(f"{step}e{power}") for power in powers for step in steps])
        first, last = np.searchsorted(sizes, [lowest, highest], "right")
        edges = sizes[first - 1 : last + 1]
        if len(edges) - 1 <= _MOST_BINS:
            break
    return edges


def found_and_total(lesions: pd.DataFrame, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The number of found lesions and of all lesions in each bin."""
    found, _ = np.histogram(lesions.loc[lesions["status"] == "found", "volume"], edges)
    totals, _ = np.histogram(lesions["volume"], edges)
    return found, totals
