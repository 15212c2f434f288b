"""Exact, fast segmentation metrics for PyTorch Lightning, MONAI and label files."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from .version import __version__ as __version__

# Each name is imported when it is first used, so that scoring files never loads torch or Lightning.
_MODULES = {
    "AUC": "integrations.torchmetrics",
    "Columns": "metrics.columns",
    "Dice": "integrations.torchmetrics",
    "HD95": "integrations.torchmetrics",
    "IncompleteError": "files.file_evaluation",
    "InputError": "errors",
    "IoU": "integrations.torchmetrics",
    "MaskPair": "metrics.mask_pair",
    "ObjectColumns": "metrics.columns",
    "Options": "options",
    "Report": "report.report",
    "SegmentationCallback": "integrations.lightning.callback",
    "SegmentationHandler": "integrations.ignite",
    "SegmentationMetrics": "integrations.torchmetrics",
    "Study": "report.study.study",
    "compare": "report.study.comparison",
    "evaluate": "evaluation",
    "evaluate_files": "files.file_evaluation",
    "metric": "metrics.registry",
    "ratio": "metrics.columns",
    "statistic": "metrics.registry",
}

if TYPE_CHECKING:  # type checkers do not see `__getattr__`, so a mistyped name is an error for them too
    from .errors import InputError as InputError
    from .evaluation import evaluate as evaluate
    from .files.file_evaluation import IncompleteError as IncompleteError
    from .files.file_evaluation import evaluate_files as evaluate_files
    from .integrations.ignite import SegmentationHandler as SegmentationHandler
    from .integrations.lightning.callback import SegmentationCallback as SegmentationCallback
    from .integrations.torchmetrics import AUC as AUC
    from .integrations.torchmetrics import HD95 as HD95
    from .integrations.torchmetrics import Dice as Dice
    from .integrations.torchmetrics import IoU as IoU
    from .integrations.torchmetrics import SegmentationMetrics as SegmentationMetrics
    from .metrics.columns import Columns as Columns
    from .metrics.columns import ObjectColumns as ObjectColumns
    from .metrics.columns import ratio as ratio
    from .metrics.mask_pair import MaskPair as MaskPair
    from .metrics.registry import metric as metric
    from .metrics.registry import statistic as statistic
    from .options import Options as Options
    from .report.report import Report as Report
    from .report.study.comparison import compare as compare
    from .report.study.study import Study as Study
else:
    __all__ = [name for name in _MODULES if name != "SegmentationHandler" or find_spec("ignite")]

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = getattr(import_module(f".{_MODULES[name]}", __name__), name)
        globals()[name] = value
        return value

    def __dir__() -> list[str]:
        return __all__
