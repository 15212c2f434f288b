"""Options and class lists in YAML or JSON files."""

from __future__ import annotations

import json
from collections import Counter
from pathlib import Path
from typing import Any

import yaml

from ..errors import InputError


def _unique(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    if twice := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
        raise ValueError(f"{twice[0]!r} is given twice")
    return dict(pairs)


class _Loader(yaml.SafeLoader):
    """Both parsers would let the last of two equal keys win in silence."""

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        _unique([(key.value, None) for key, _ in node.value if isinstance(key, yaml.ScalarNode)])
        return super().construct_mapping(node, deep)


def parse_yaml(source: str | bytes) -> Any:
    return yaml.load(source, _Loader)


def read_settings(path: Path) -> Any:
    try:
        data = path.read_bytes()
        return json.loads(data, object_pairs_hook=_unique) if path.suffix.lower() == ".json" else parse_yaml(data)
    except OSError as error:
        raise InputError(f"{path} cannot be opened: {error.strerror}. Check the path.") from None
    except (ValueError, yaml.YAMLError) as error:
        raise InputError(f"{path} is not valid YAML or JSON in UTF-8: {error}. Correct the file.") from None


def read_classes(path: Path) -> Any:
    """A list or a mapping, bare or under `labels` (as in nnU-Net's dataset.json) or `classes`."""
    found = read_settings(path)
    if isinstance(found, dict):
        found = next((found[key] for key in ("labels", "classes") if isinstance(found.get(key), dict | list)), found)
    if not isinstance(found, dict | list):
        raise InputError(
            f"{path} holds no classes. Write a YAML list such as [background, liver], or lines such as 'liver: 1'."
        )
    return found
