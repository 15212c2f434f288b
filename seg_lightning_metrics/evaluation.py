"""Arrays in, `Report` out."""

from collections.abc import Sequence
from typing import Unpack

from .engine.evaluator import Evaluator
from .inputs.array_batch import ArrayBatch
from .inputs.arrays import Images
from .kernels.types import Array
from .options import Options, Settings, takes_options
from .report.report import Report


@takes_options()
def evaluate(
    pred: Images,
    target: Images,
    *,
    case_id: "Sequence[str | int] | Array | str | None" = None,
    image: "Images | None" = None,
    **options: Unpack[Options],
) -> Report:
    """Score a batch of predictions against their references.

    `B` is the number of cases, `C` that of the channels, and `*S` is two or three spatial axes. NumPy arrays and
    tensors on any device will do. So will a list of cases, whose sizes may differ.

    Args:
        pred: Label maps of the shape `(B, *S)` or `(B, 1, *S)`. Or masks, logits or probabilities, `(B, C, *S)`.
        target: The references: label maps or masks, in any of those shapes.
        case_id: A name for each case. Without it, cases are numbered. A case that is given twice counts once.
        image: The scans, to be drawn in the pictures of the `worst_cases`, which are then 3 by default.
        **options: See `Options`.

    Returns:
        The scores of each case and class, with their means, intervals, curves and figures.

    Raises:
        InputError: If the input cannot be scored, or could be read in two ways.

    Example:
        >>> import numpy as np
        >>> target = np.zeros((1, 6, 8), int)
        >>> target[0, 1:4, 2:6] = 1
        >>> report = evaluate(np.roll(target, 1, axis=2), target, spacing=(2.0, 0.5))
        >>> report.scalars["dice/1"], report.scalars["hd95/1"]
        (0.75, 0.5)
    """
    spacing = options.pop("spacing", None)  # it differs from call to call, and the other options are remembered
    settings = Settings.of(options)
    evaluator = Evaluator(settings, None if image is None else settings.worst_cases_to_show)
    evaluator.plan.warn_of_unread_options()
    scans = image if evaluator.worst_cases else None
    arrays = ArrayBatch.of_arguments(pred, target, spacing, case_id, settings, image=scans)
    evaluator.add(evaluator.score_arrays(arrays))
    return Report(evaluator.results())
