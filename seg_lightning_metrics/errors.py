"""The error for input that cannot be scored, and helpers for its messages."""

from __future__ import annotations

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Data or an option that cannot be scored. The message names the case, the cause and the remedy.

    It is a `ValueError`. A batch that raises it adds nothing to a metric, so the earlier cases stay as they were.

    Example:
        >>> from seg_lightning_metrics import evaluate
        >>> evaluate([[[0, 1]]], [[[0, 1]]], metrics=["hd95_pooled"])  # doctest: +ELLIPSIS
        Traceback (most recent call last):
        seg_lightning_metrics.errors.InputError: 'hd95' has no pooled form...
    """


class CaseError(InputError):
    """An error in one case of a batch. `case` is its row, so that the caller can put its name in the message."""

    def __init__(self, message: str, case: int | None = None) -> None:
        super().__init__(message)
        self.case = case


class PredictionError(CaseError):
    """A network's output cannot be scored. `cause` is the message without the name of the case."""

    cause = ""


class AxesError(InputError):
    """The axes of a batch have two readings. Another batch may show which is right."""


def listed(items: Iterable[object], most: int = 12) -> str:
    """The items with commas between them. Those after the first `most` are only counted."""
    words = [str(item) for item in items]
    shown = ", ".join(words[:most])
    if len(words) > most:
        return f"{shown} and {len(words) - most} more"
    return shown


def suggestion(word: str, choices: Iterable[str]) -> str:
    """The choice that is closest to a mistyped word, then all choices."""
    known = list(choices)
    closest = get_close_matches(word, known, n=1)
    question = f"Did you mean {closest[0]!r}? " if closest else ""
    return f"{question}Choose from: {', '.join(known)}."
