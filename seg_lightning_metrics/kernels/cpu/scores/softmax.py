"""The parts of a softmax, in a form that keeps the log-odds of the top channel exact however certain it is.

`top` and `second` are the two highest logits, and `rest` is the sum of `exp(logit - second)` over all but the top one.
Differences of logits are taken in their own precision. All later steps are in float32, like the bins.
"""

from __future__ import annotations

from ...types import LOGIT_LIMIT
from ..jit.compiling import inlined
from ..jit.float_math import exp, log
from ..jit.lanes import Lanes, as_float32, maximum, minimum, with_dtype_of

LOWEST = -LOGIT_LIMIT


@inlined
def clamp(logit: Lanes) -> Lanes:
    return maximum(minimum(logit, LOGIT_LIMIT), LOWEST)


@inlined
def share_of(logit: Lanes, second: Lanes) -> Lanes:
    """A logit's term in `rest`. The top logit gives 1, which the caller must subtract."""
    return with_dtype_of(second, exp(minimum(logit, second) - second))


@inlined
def softmax_totals(top: Lanes, second: Lanes, rest: Lanes) -> tuple[Lanes, Lanes]:
    """The logit that would have a probability of one half, and the log-odds of the top channel."""
    gap = as_float32(clamp(top) - clamp(second))
    others = maximum(as_float32(rest), 1)
    return top + with_dtype_of(top, log(0.5 + 0.5 * others * exp(0 - gap))), gap - log(others)
