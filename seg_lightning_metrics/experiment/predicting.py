"""The command `predict`: a label file for each scan, on that scan's grid."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from pytorch_lightning import Callback, LightningModule, Trainer

from ..engine.evaluator import Evaluator
from ..files.read import read_image
from ..files.volume import Grid, Volume
from ..inputs.array_batch import ArrayBatch
from ..inputs.space.image_metadata import read_metadata
from ..integrations.original_space import on_original_grids
from ..integrations.saving import PredictionSaver, claim_folder
from ..integrations.trackers.log_folder import log_folder
from ..options import Settings

_PICTURE_ENDINGS = (".png", ".jpg", ".jpeg", ".bmp")


class PredictionWriter(Callback):
    """Scores each prediction against an empty reference and saves it, so that the file is what `test` would score.

    Args:
        settings: Those of the SegmentationCallback, for its classes, threshold and post-processing.
        folder: By default, `predictions` in the log folder.
    """

    def __init__(self, settings: Settings, folder: str | None) -> None:
        self.settings = settings.replace(metrics=["dice"], worst_cases=None)
        self.folder = folder or ""

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self.folder = trainer.strategy.broadcast(self.folder or f"{log_folder(trainer)}/predictions")
        claim_folder(self.folder)
        trainer.strategy.barrier()

    def on_predict_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: torch.Tensor,
        batch: Mapping[str, torch.Tensor],
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        arrays = ArrayBatch.of_arguments(outputs, batch["label"], None, batch["case_id"], self.settings)
        metadata = read_metadata(batch["label"], len(outputs)) or []
        saver = PredictionSaver(self.folder, self.settings.postprocess is not None)
        evaluator = Evaluator(self.settings, write_drafts=saver.write_drafts)
        for row, (case, grid) in enumerate(on_original_grids(arrays, metadata, self.settings, read=_empty_reference)):
            saver.note_origin(case.cases.order[0], metadata[row], grid)
            evaluator.update(case)
        saver.finish(evaluator.results())

    def on_predict_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        trainer.print(f"The predictions are in {self.folder}")


def _empty_reference(scan: Path) -> Volume:
    if scan.suffix.lower() in _PICTURE_ENDINGS:  # a scan may be in colour, which no label file is
        with Image.open(scan) as picture:
            grid = Grid(picture.size[::-1], placed=False)
    else:
        grid = read_image(scan).grid
    return Volume(np.zeros((1, *grid.shape), np.uint8), grid)
