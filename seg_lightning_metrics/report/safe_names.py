"""Users' text as parts of keys, file names and tables."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

_BREAKS_A_KEY = r"[/\x00-\x1f]"
_NOT_PLAIN = r"[^A-Za-z0-9_. -]|^\.|[. ]$"


@lru_cache(64)
def key_names(names: tuple[str, ...], plain: bool = False) -> tuple[str, ...]:
    """Each name as one part of a key: without a slash, and different from the others. Good names do not change.

    With `plain`, a key has only the characters that MLflow and every file system accept.
    """
    unsafe = _NOT_PLAIN if plain else _BREAKS_A_KEY
    cleaned = [re.sub(unsafe, _replacement, name) for name in names]
    taken = {name for name, clean in zip(names, cleaned, strict=True) if name == clean}
    keys = []
    for name, clean in zip(names, cleaned, strict=True):
        key = clean
        copy = 1
        while name != clean and key in taken:
            copy += 1
            key = f"{clean}_{copy}"
        taken.add(key)
        keys.append(key)
    return tuple(keys)


def as_unicode(name: str) -> str:
    """A file name that is not UTF-8 has characters that no table can hold. Their codes are written instead."""
    return name.encode(errors="backslashreplace").decode()


def text_index(names: list[str]) -> pd.Index:
    """The names as a column of a DataFrame."""
    import pandas as pd

    return pd.Index([as_unicode(name) for name in names], dtype=str)


def _replacement(found: re.Match[str]) -> str:
    character = found[0]
    return "_" if character.isascii() else f"u{ord(character):04x}"
