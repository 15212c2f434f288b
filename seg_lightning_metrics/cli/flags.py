"""The options as flags and configuration files. jsonargparse reads each value as its option's type."""

from __future__ import annotations

import argparse
import json
import os
import re
from pathlib import Path

from ..errors import InputError, suggestion
from ..options import OPTIONS
from ..options.signatures import descriptions

_FILE_OPTIONS = {
    "manifest": "In place of PRED and REFERENCE, a CSV with the columns case, prediction, reference and perhaps image. "
    "Its other columns become metadata.",
    "images": "The scans, as a folder or a pattern: for the pictures, and for the grid of an RTSTRUCT.",
    "missing": "For a reference without a prediction: error, empty (score a miss) or skip (leave it out, as for one "
    "fold). Default: error.",
    "missing_structure": "For a structure that a reference does not have: empty (it is absent) or skip (it was not "
    "annotated). Default: empty.",
    "geometry": "For headers that do not fit together: check (refuse them), index (compare voxel by voxel) or physical "
    "(trust them). Default: check.",
    "pred_labels": "From the prediction's labels to the reference's, such as 127=128.",
    "nnunet_summary": "Also write nnU-Net's summary.json: into the folder of --out, or at the given path.",
}
_PATHS = ("manifest", "images", "nnunet_summary")
_TYPES = {name: option.type for name, option in OPTIONS.items()} | dict.fromkeys(_FILE_OPTIONS, str)
_TYPES["pred_labels"] = dict[int, int]
_MORE_HELP = {
    "classes": " Or a file: YAML, JSON (nnU-Net's dataset.json), a table of ITK-SNAP or Slicer, a CSV or a list.",
    "threshold": " If it is given, it also turns a picture with stray greys, such as a JPEG, into one mask.",
}
_LISTS = (
    "ignore_index",
    "statistic_options",
    "classes",
    "metrics",
    "spacing",
    "tolerance",
    "match_iou",
    "class_weights",
    "pred_labels",
)
_CLASS_FILE = re.compile(r".*\.(ya?ml|json|txt|[ct]sv|ctbl|labels?)", re.IGNORECASE)
_LIKE_A_PATH = re.compile(r"[^,=\[{]*([/\\][^,=]*|\.[a-z]\w*)", re.IGNORECASE)


def add_flags(parser: argparse.ArgumentParser) -> None:
    """A flag for each option. The flags take text, so that --help needs no slow import."""
    for name, description in (descriptions() | _FILE_OPTIONS).items():
        flags = dict.fromkeys([f"--{name.replace('_', '-')}", f"--{name}"])
        description += _MORE_HELP.get(name, "")
        if name == "nnunet_summary":
            parser.add_argument(*flags, metavar="FILE", help=description, nargs="?", const=True)
        elif name == "include_background":
            parser.add_argument(*flags, metavar="X", help=description, nargs="?", const="true")
        else:
            parser.add_argument(*flags, metavar="X", help=description, nargs="+" if name in _LISTS else None)


def _as_yaml(name: str, words: list[str]) -> str:
    """The short forms `a,b` and `a=1,b=2` as YAML. Anything else is YAML already."""
    text = " ".join(words)
    if name not in _LISTS or text.startswith(("[", "{")):
        return text
    items = [item.strip() for word in words for item in word.split(",") if item.strip()]
    pairs = [[_quoted(part.strip()) for part in re.split("[=:]", item, maxsplit=1)] for item in items]
    if all(len(pair) == 1 for pair in pairs):
        is_single_value = len(items) == 1 and (name != "classes" or text.isdecimal())
        return text if is_single_value else f"[{', '.join(item for (item,) in pairs)}]"
    if any(len(pair) == 1 for pair in pairs):
        raise InputError(f"--{name} {text} is no mapping. Write a=1,b=2, or YAML such as '{{a: [1, 2]}}'.")
    return f"{{{', '.join(map(': '.join, pairs))}}}"


def _quoted(word: str) -> str:
    """Put a name in quotes. Without them, YAML would read `no` as False and `007` as 7."""
    is_number = re.fullmatch(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?(e-?[0-9]+)?", word)
    return word if is_number else json.dumps(word, ensure_ascii=False)


def _is_class_file(text: str) -> bool:
    """Whether the text is a path. The file need not exist, so that a mistyped path is not taken for a class name."""
    return bool(_CLASS_FILE.fullmatch(text) or _LIKE_A_PATH.fullmatch(text)) or os.path.isfile(text)


def _value(name: str, given: str | list[str]) -> object:
    """A flag's text as a value of its option's type."""
    import jsonargparse

    from ..files.option_files import parse_yaml

    if name in _PATHS:
        return given
    words = [given] if isinstance(given, str) else given
    if name == "classes" and (_is_class_file(words[0]) if len(words) == 1 else _CLASS_FILE.fullmatch(words[-1])):
        return Path(" ".join(words))
    text = _as_yaml(name, words)
    try:
        untyped = parse_yaml(text)  # which also refuses a key that is given twice
    except ValueError as error:
        raise InputError(f"--{name} is not valid YAML: {error}") from None
    parser = jsonargparse.ArgumentParser(exit_on_error=False)
    parser.add_argument("--value", type=_TYPES[name])
    try:
        return parser.parse_args([f"--value={text}"]).value
    except jsonargparse.ArgumentError:
        return untyped  # the option's own check has a clearer message


def read_options(arguments: argparse.Namespace) -> dict[str, object]:
    """The options of the configuration file and of the flags. A flag wins over the file."""
    from_flags = {name: _value(name, given) for name in _TYPES if (given := getattr(arguments, name)) is not None}
    return (_read_config(arguments.config) if arguments.config else {}) | from_flags


def _read_config(path: Path) -> dict[str, object]:
    from ..files.option_files import read_settings

    stored = read_settings(path)
    if not isinstance(stored, dict):
        raise InputError(f"{path} holds no options. Write lines such as 'metrics: [dice, hd95]'.")
    options = {str(name).replace("-", "_"): value for name, value in stored.items() if value is not None}
    for name in options:
        if name not in _TYPES:
            raise InputError(f"{path} has the unknown option {name!r}. {suggestion(name, _TYPES)}")
    classes = options.get("classes")
    if isinstance(classes, str):
        options["classes"] = path.parent / classes if _is_class_file(classes) else _value("classes", classes)
    for name in _PATHS:
        if isinstance(given := options.get(name), str):
            options[name] = path.parent / Path(given).expanduser()
    return options
