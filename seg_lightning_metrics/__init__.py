"""Exact, fast segmentation metrics for PyTorch Lightning, MONAI and label files."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from .errors import InputError
    from .evaluation import evaluate
    from .files.evaluation import IncompleteError, evaluate_files
    from .integrations.ignite import SegmentationHandler
    from .integrations.lightning.callback import SegmentationCallback
    from .integrations.torchmetrics import AUC, HD95, Dice, IoU, SegmentationMetrics
    from .report.comparison import compare
    from .report.report import Report

# Each name is imported on first use, so that scoring files never loads torch or Lightning.
_HOMES = {
    "AUC": "integrations.torchmetrics",
    "Dice": "integrations.torchmetrics",
    "HD95": "integrations.torchmetrics",
    "IncompleteError": "files.evaluation",
    "InputError": "errors",
    "IoU": "integrations.torchmetrics",
    "Report": "report.report",
    "SegmentationCallback": "integrations.lightning.callback",
    "SegmentationHandler": "integrations.ignite",
    "SegmentationMetrics": "integrations.torchmetrics",
    "compare": "report.comparison",
    "evaluate": "evaluation",
    "evaluate_files": "files.evaluation",
}
__all__ = [
    "AUC",
    "HD95",
    "Dice",
    "IncompleteError",
    "InputError",
    "IoU",
    "Report",
    "SegmentationCallback",
    "SegmentationHandler",
    "SegmentationMetrics",
    "compare",
    "evaluate",
    "evaluate_files",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f".{_HOMES[name]}", __name__), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
