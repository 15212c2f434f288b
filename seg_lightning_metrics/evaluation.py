"""Arrays in, Report out."""

from __future__ import annotations

from typing import Any

from .engine.evaluator import Scorer
from .options import Options, takes_options
from .report.report import Report


@takes_options
def evaluate(pred: Any, target: Any, *, case_id: Any = None, image: Any = None, **options: Any) -> Report:
    """Score a batch of predictions against their references.

    Args:
        pred: Label maps `(B, *S)` or `(B, 1, *S)`; masks, logits or probabilities `(B, C, *S)`; or a list of cases.
        target: Label maps or masks, in any of those forms.
        case_id: A name for each case. Without it, cases are numbered.
        image: The scans, to be drawn under the contours of the `worst_cases`.

    >>> import numpy as np
    >>> target = np.zeros((1, 6, 8), int)
    >>> target[0, 1:4, 2:6] = 1
    >>> report = evaluate(np.roll(target, 1, axis=2), target, spacing=(2.0, 0.5))
    >>> report.scalars["dice/1"], report.scalars["hd95/1"]
    (0.75, 0.5)
    """
    spacing = options.pop("spacing", None)
    scorer = Scorer(Options.of(options))
    scorer.update(pred, target, spacing, case_id, image=image)
    return Report(scorer.results())
