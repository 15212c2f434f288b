"""From the files of one case to its scored batch."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from ...engine.collector import ScoredBatch
from ...engine.evaluator import Evaluator
from ...errors import InputError
from ...inputs.case_batch import CaseBatch, Cases, Sources
from ...kernels.types import Array
from ..formats.colours import ColourError
from ..grids.align import is_blank, on_grid
from ..grids.relations import frame_on
from ..layout.case_files import CaseFiles
from ..parts import read_both
from ..read import read_image
from ..volume import Grid, Volume
from .decoding import FileRules
from .label_maps import LabelMapReader
from .observations import Observations
from .structures import StructureReader, structure_spellings


def _scan_on(grid: Grid, path: Path) -> np.ndarray:
    """The first channel of a scan, on the grid that was scored."""
    try:
        scan = read_image(path)
    except ColourError:
        with Image.open(path) as photograph:
            array = np.asarray(photograph.convert("L"))
        scan = Volume(array[None], Grid(array.shape, placed=False))
    if scan.grid.placed and grid.placed and len(scan.grid.shape) == len(grid.shape):
        return on_grid(Volume(scan.array[:1], scan.grid), grid).filled(0)
    if scan.grid.shape != grid.shape:
        raise InputError(f"{path.name} does not have the size of the masks.")
    return scan.array[:1]


class CaseScorer:
    """Reads and scores the cases one by one. Several threads may call `score` at once."""

    def __init__(self, evaluator: Evaluator, cases: Sequence[CaseFiles], sources: Sources, rules: FileRules) -> None:
        self.evaluator = evaluator
        self.cases = cases
        self.sources = sources
        self.rules = rules
        self.structures = StructureReader(rules, structure_spellings(cases, rules))
        self.label_maps = LabelMapReader(evaluator.reader, rules, cases)

    def score(self, order: int) -> tuple[ScoredBatch, Observations]:
        case = self.cases[order]
        observations = Observations()
        batch, grid = self._read(case, order, observations)

        def read_scan() -> Array | None:
            try:
                return batch.geometry.arrange(_scan_on(grid, case.images[0])[None])
            except (InputError, OSError):
                observations.has_unusable_scan = True
                return None

        return self.evaluator.score(batch, read_scans=read_scan if case.images else None), observations

    def _read(self, case: CaseFiles, order: int, observations: Observations) -> tuple[CaseBatch, Grid]:
        metadata = {name: [value] for name, value in case.metadata.items()}
        cases = Cases([case.name], [order], self.sources, metadata=metadata)
        pred, reference, scan = read_both(case)
        file_grid: Grid | None
        if isinstance(reference, Volume) and not isinstance(pred, dict):
            batch, grid = self.label_maps.read(pred, reference, cases, observations)
            file_grid = grid if is_blank(reference) else reference.grid
        else:
            self._refuse_options_of_label_maps()
            batch, grid = self.structures.read({} if pred is None else pred, reference, scan, cases, observations)
            file_grid = None if observations.was_extended else grid
        # For a file that holds only a part of the scan, viewers count the voxels of the scan.
        batch.geometry = batch.geometry._replace(frame_of=frame_on(grid, None if grid.cropped else file_grid))
        return batch, grid

    def _refuse_options_of_label_maps(self) -> None:
        settings = self.evaluator.settings
        needs_scores = self.evaluator.plan.needs.scores_for or settings.options["pred_type"] == "logits"
        if needs_scores or settings.ignored_labels or settings.include_background:
            raise InputError("Named structures have no scores, background or ignore label. Leave out those options.")
