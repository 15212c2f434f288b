"""A checksum of each case's labels."""

from __future__ import annotations

import zlib
from itertools import pairwise

import numpy as np

from .packing import HostLabels


def checksums(packed: HostLabels) -> list[int]:
    words_of_a_case = packed.channels * packed.layout.size
    starts = np.searchsorted(packed.entries[:, 1], np.arange(packed.cases + 1) * words_of_a_case)
    return [
        zlib.crc32((packed.entries[start:end] - [0, case * words_of_a_case, 0]).data)
        for case, (start, end) in enumerate(pairwise(starts.tolist()))
    ]
