"""Numbers and lists in plain English."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping


def counted(count: int, noun: str) -> str:
    """Such as "1 case" and "1,200 classes"."""
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {noun}{'es' if noun.endswith('s') else 's'}"


def class_in_words(name: str) -> str:
    """Such as "liver" and "class 3". A bare number would read as a count."""
    return f"class {name}" if name.isdecimal() else name


def joined(items: Iterable[object]) -> str:
    """Such as "a, b and c"."""
    words = [str(item) for item in items]
    if len(words) < 2:
        return "".join(words)
    return f"{', '.join(words[:-1])} and {words[-1]}"


def percent(share: float) -> str:
    """Such as "12.5%". A share near 0 or 1 gets more digits, so that it does not read as 0% or 100%."""
    nearest = min(share, 1 - share)
    digits = max(1, -math.floor(math.log10(100 * nearest))) if nearest > 0 else 0
    return f"{share:.{digits}%}"


def not_shown(counts: Mapping[str, int]) -> str:
    """Text to follow a caption, such as " Not shown: 2 absent classes.". If all counts are 0, the text is empty."""
    parts = [counted(count, noun) for noun, count in counts.items() if count]
    return f" Not shown: {', '.join(parts)}." if parts else ""
