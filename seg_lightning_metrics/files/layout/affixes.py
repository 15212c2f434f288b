"""Pairing names that differ by a prefix or a suffix which all files of one side share."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from ..case_names import is_role_word, name_key
from .masks_among_scans import role_words

_SPLIT_WORD = re.compile(r"(?<![a-z])(train(ing)?|test(ing)?|val|valid(ation)?)(?![a-z])", re.IGNORECASE)


class Affixes(NamedTuple):
    prefix: str = ""
    suffix: str = ""

    def remove(self, name: str) -> str:
        return name[len(self.prefix) : len(name) - len(self.suffix)]


def _shared_suffixes(names: Sequence[str]) -> list[str]:
    """The suffixes that all names have. A number is a part of the case's name, apart from nnU-Net's `_0000`."""
    suffixes = [""]
    for separator in re.finditer(r"(?<=.)[-_. ]", names[0]):
        suffix = names[0][separator.start() :]
        is_shared = all(len(name) > len(suffix) and name[-len(suffix) :].lower() == suffix.lower() for name in names)
        is_numbered = re.match(r".(?!0000)\d", suffix)
        if is_shared and (is_role_word(suffix[1:]) or (len(names) > 1 and not is_numbered)):
            suffixes.append(suffix)
    return suffixes


def _shared_prefixes(names: Sequence[str]) -> list[str]:
    """The prefixes that all names have. A prefix ends at a separator, or where a number starts."""
    starts = [names[0][: found.end()] for found in re.finditer(r"[-_. ]|[^\W\d_](?=\d)", names[0])]
    return ["", *(start for start in starts if all(name[: len(start)].lower() == start.lower() for name in names))]


def _candidates(names: Sequence[str]) -> list[Affixes]:
    shortest = min(map(len, names))
    pairs = itertools.product(_shared_prefixes(names), _shared_suffixes(names))
    return [Affixes(prefix, suffix) for prefix, suffix in pairs if len(prefix) + len(suffix) < shortest]


def _may_pair(pred: Affixes, reference: Affixes, pred_keys: set[str], reference_keys: set[str]) -> bool:
    """Whether the prefixes may be removed. `pred_` and `label_` may, but `site1_` and `site2_` name other cases."""
    prefixes = f"{pred.prefix} {reference.prefix}"
    if not (pred.prefix and reference.prefix):
        return not re.search(r"\d.$", prefixes.strip()) or bool(role_words(prefixes))
    if re.search(r"\d", prefixes) or _SPLIT_WORD.search(prefixes):
        return False
    return bool(role_words(prefixes)) or (pred_keys == reference_keys and len(pred_keys) > 1)


def best_affixes(
    preds: Sequence[str], references: Sequence[str], trim_preds: bool = True, trim_references: bool = True
) -> tuple[Affixes, Affixes]:
    """What to remove from the names of each side, so that most of them pair. As little as possible is removed."""
    if not preds or set(map(name_key, references)) <= set(map(name_key, preds)):
        return Affixes(), Affixes()

    def keys(names: Sequence[str], trim: bool) -> dict[Affixes, set[str]]:
        candidates = _candidates(names) if trim else [Affixes()]
        return {affixes: {name_key(affixes.remove(name)) for name in names} for affixes in candidates}

    pred_keys = keys(preds, trim_preds)
    reference_keys = keys(references, trim_references)

    def quality(pair: tuple[Affixes, Affixes]) -> tuple[int, int]:
        own = pred_keys[pair[0]]
        other = reference_keys[pair[1]]
        paired = len(own & other) if _may_pair(*pair, own, other) else 0
        return paired, -len("".join([*pair[0], *pair[1]]))

    return max(itertools.product(pred_keys, reference_keys), key=quality)


def shared_role_suffix(names: Sequence[str]) -> str:
    """A suffix such as `-seg` that all names have. It is no part of a case's name, even if both sides have it."""
    return next((suffix for suffix in _shared_suffixes(names) if is_role_word(suffix[1:])), "")
