"""Users' text as parts of keys and file names."""

from __future__ import annotations

import re
from functools import lru_cache


def _spelt(character: re.Match[str]) -> str:
    return "_" if character[0].isascii() else f"u{ord(character[0]):04x}"


@lru_cache(64)
def key_names(names: tuple[str, ...], plain: bool = False) -> tuple[str, ...]:
    """Each name as one part of a key: no slash, and no two alike. Names that are fine stay as they are.

    `plain` keeps to the characters that MLflow and every file system take.
    """
    unsafe = r"[^A-Za-z0-9_. -]|^\.|[. ]$" if plain else r"[/\x00-\x1f]"
    keys = [re.sub(unsafe, _spelt, name) for name in names]
    taken = {name for name, key in zip(names, keys, strict=True) if name == key}
    for index, (name, key) in enumerate(zip(names, keys, strict=True)):
        if name != key:
            copy = 1
            while keys[index] in taken:
                copy += 1
                keys[index] = f"{key}_{copy}"
            taken.add(keys[index])
    return tuple(keys)
