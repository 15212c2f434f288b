"""Following the advice in an error, as a user does."""

import ast
import re

import pytest

from seg_lightning_metrics import InputError


def following(score, option, **options):
    """Set the option to the value that the error proposes."""
    with pytest.raises(InputError) as refusal:
        score(**options)
    proposal = re.search(rf"\b{option}=(\{{.*?\}}|\[.*?\]|'.*?'|[\w.]*\w)", str(refusal.value))
    assert proposal, refusal.value
    return score(**options | {option: ast.literal_eval(proposal[1])})
