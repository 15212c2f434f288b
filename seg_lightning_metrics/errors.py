"""The error for input that cannot be scored, and the phrases its messages share."""

from __future__ import annotations

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any


class InputError(ValueError):
    """Bad data or a bad option. The message gives the cause and the remedy."""


def listed(items: Iterable[Any], most: int = 12) -> str:
    words = [str(item) for item in items]
    return ", ".join(words[:most]) + (f" and {len(words) - most} more" if len(words) > most else "")


def suggestion(word: str, choices: Iterable[str]) -> str:
    known = list(choices)
    near = get_close_matches(word, known, n=1)
    return (f"Did you mean {near[0]!r}? " if near else "") + f"Choose from: {', '.join(known)}."
