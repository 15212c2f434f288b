"""Options and lists of classes in YAML or JSON files."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Hashable
from pathlib import Path

import yaml

from ..errors import InputError
from .class_lists import read_class_list

_MOST_REPEATED_VALUES = 10_000


def _unique(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """Refuse a key that is given twice. The parsers of JSON and YAML would silently keep the last value."""
    if twice := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
        raise ValueError(f"{twice[0]!r} is given twice")
    return dict(pairs)


def _expanded_size(node: yaml.Node, sizes: dict[int, int | None]) -> int:
    """The number of values in a node when its aliases are written out. `sizes` has None for an unfinished node."""
    if id(node) in sizes:
        if (size := sizes[id(node)]) is None:
            raise ValueError("an alias contains itself")
        return size
    sizes[id(node)] = None
    children = node.value if isinstance(node, yaml.SequenceNode) else []
    if isinstance(node, yaml.MappingNode):
        children = [child for pair in node.value for child in pair]
    size = 1 + sum(_expanded_size(child, sizes) for child in children)
    sizes[id(node)] = size
    return size


class _Loader(yaml.SafeLoader):
    def construct_document(self, node: yaml.Node) -> object:
        """A few lines of nested aliases can stand for billions of values, so the values are counted first."""
        sizes: dict[int, int | None] = {}
        if _expanded_size(node, sizes) - len(sizes) > _MOST_REPEATED_VALUES:
            raise ValueError(f"its aliases repeat more than {_MOST_REPEATED_VALUES:,} values")
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, object]:
        _unique([(key.value, None) for key, _ in node.value if isinstance(key, yaml.ScalarNode)])
        return super().construct_mapping(node, deep)


def parse_yaml(source: str | bytes) -> object:
    """The content of YAML text. Text that is not valid raises a ValueError of one line."""
    try:
        return yaml.load(source, _Loader)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    except yaml.MarkedYAMLError as error:
        line = f" in line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ValueError(f"{error.problem}{line}") from None
    except yaml.YAMLError as error:
        raise ValueError(str(error).splitlines()[0]) from None


def read_settings(path: Path) -> object:
    try:
        data = path.read_bytes()
        return json.loads(data, object_pairs_hook=_unique) if path.suffix.lower() == ".json" else parse_yaml(data)
    except OSError as error:
        raise InputError(f"{path} cannot be opened: {error.strerror}. Check the path.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML or JSON in UTF-8: {error}. Correct the file.") from None


def read_classes(path: Path) -> object:
    """A value for the option `classes`, from a list of labels or from a YAML or JSON file.

    In YAML or JSON, the classes are the whole file, or the entry `labels` (as in nnU-Net's dataset.json) or `classes`.
    """
    if path.suffix.lower() not in (".yaml", ".yml", ".json"):
        return read_class_list(path)
    content = read_settings(path)
    if isinstance(content, list):
        return content
    if not isinstance(content, dict):
        raise InputError(
            f"{path} holds no classes. Write a YAML list such as [background, liver], or lines such as 'liver: 1'."
        )
    entries = [content[key] for key in ("labels", "classes") if isinstance(content.get(key), dict | list)]
    return entries[0] if entries else content
