"""When and where the callback saves predictions."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from ...engine.processes import Processes
from ...options import Settings
from ...report.report import Report
from ..file_systems import remove_file
from ..trackers import plain_path, warn_on_error
from ..trackers.log_folder import log_folder
from . import trainer_state

if TYPE_CHECKING:
    from pytorch_lightning import Trainer

    from ..saving import PredictionSaver


class PredictionFiles:
    """`place` is the argument `save_predictions`."""

    def __init__(self, place: bool | str | os.PathLike[str] | None, settings: Settings) -> None:
        self.place = place
        self.postprocessed = settings.postprocess is not None
        self._written_in_fit: dict[str, list[str]] = {}  # by this process, for each folder

    def saver(self, trainer: Trainer, processes: Processes, prefix: str, loader: str = "") -> PredictionSaver | None:
        """Every process must call this. `loader` ends the prefix if there are several loaders."""
        if not self.place or vars(trainer)["fast_dev_run"]:
            return None
        from ..saving import PredictionSaver, claim_folder

        def claimed_folder() -> str:
            if processes.rank:
                return ""
            if isinstance(self.place, bool):
                folder = f"{log_folder(trainer)}/predictions/{plain_path(prefix)}"
            else:
                folder = f"{self.place}/{plain_path(loader)}" if loader else str(self.place)
            claim_folder(folder)
            return folder

        folder = processes.gather_results(claimed_folder)[0]  # also in the sanity check, to refuse a folder early
        if trainer.sanity_checking or not trainer_state.may_be_the_last(trainer):
            return None
        return PredictionSaver(folder, self.postprocessed)

    def finish(
        self, trainer: Trainer, processes: Processes, savers: dict[str, PredictionSaver], reports: dict[str, Report]
    ) -> None:
        """Every process must call this. The files of a `fit` move away, so that they do not mix with a test's."""
        if not savers:
            return
        processes.gather_results(lambda: self._clear_files_of_fit(trainer, savers))
        for prefix, saver in savers.items():
            with warn_on_error("save its predictions"):
                written = saver.finish(reports[prefix].results)
                if trainer_state.is_fitting(trainer):
                    self._written_in_fit[saver.folder] = written
        processes.gather_results(lambda: None)  # so that all files are there when any process goes on

    def forget_fit(self) -> None:
        self._written_in_fit = {}

    def _clear_files_of_fit(self, trainer: Trainer, savers: dict[str, PredictionSaver]) -> None:
        from ..saving import set_aside

        for saver in savers.values():
            files = self._written_in_fit.pop(saver.folder, [])
            with warn_on_error("replace its earlier predictions"):
                if not trainer_state.is_fitting(trainer):
                    set_aside(files)
                    continue
                for file in files:
                    remove_file(file)
