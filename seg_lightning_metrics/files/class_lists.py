"""Classes from a text file: ITK-SNAP's labels, a colour file of Slicer or FreeSurfer, a CSV, or a list of names."""

from __future__ import annotations

import re
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from ..classes import class_name
from ..errors import InputError, listed
from ..inputs.csv_rows import Row, column_key, find_table, read_text
from .case_names import name_key

_NUMBER = r"(?P<label>\d(?:\.\d+)?[eE]\+\d\d|\d+(?:\.00?)?)"  # not 1.000, which may be a thousand
_COMMENT = re.compile(r"^[ \t]*#(?![A-Z/0]*[!?]?[,;]).*", re.MULTILINE)  # not a spreadsheet's cell, such as #N/A
# The forms of a line, for files without a header. All lines of a file must have one form.
_LINE_FORMS = (
    rf'{_NUMBER}(?:\s+[\d.]+){{6}}\s+"(?P<name>.*)"',  # ITK-SNAP: label, colour, three flags, name
    rf"{_NUMBER}\s+(?P<name>\S.*?)(?:\s+\d+){{4}}(?:\s+#.*)?",  # Slicer and FreeSurfer: label, name, colour
    rf'"?{_NUMBER}"?\s*[,;:=|\s]\s*(?:"(?P<quoted>[^"]+)"|(?P<name>[^,;|"\t]*[^\W\d][^,;|"\t]*))[,;\s]*',
    rf'(?:"(?P<quoted>[^"]+)"|(?P<name>[^,;|"\t]+?))\s*[,;:=|\t]\s*"?{_NUMBER}"?[,;\s]*',
)
# Either column may be headed `label` or `class`. The column with numbers holds the labels.
_EITHER = ("label", "class", "structure", "organ")
_LABEL_HEADINGS = ("labelvalue", "value", "labelid", "classid", "id", "index", "idx", "number", *_EITHER)
_NAME_HEADINGS = ("name", "labelname", "classname", "structurename", *_EITHER)
_BACKGROUND = re.compile(r"[\W_]*(background|bg|clear label|unlabell?ed|none|void)[\W_]*", re.IGNORECASE)


class _Entry(NamedTuple):
    line: int
    label: int
    name: str


def _entry(path: Path, line: int, label: str, name: str) -> _Entry:
    """`1.2E+01` is 12. `1.23E+03` is refused, because a spreadsheet may have rounded 1234 to it."""
    number = Decimal(label)
    if number != int(number) or int(number.as_tuple().exponent) > 0:
        raise InputError(f"{path}, line {line}: the label {label!r} is rounded, or not whole. Write all its digits.")
    return _Entry(line, int(number), name)


def _is_header(keys: list[str]) -> bool:
    labels = set(keys).intersection(_LABEL_HEADINGS)
    names = set(keys).intersection(_NAME_HEADINGS)
    return bool(labels and names and len(labels | names) > 1)


def _from_columns(path: Path, headings: list[str], rows: list[Row]) -> list[_Entry]:
    columns = {column_key(heading): [row.cells[index] for row in rows] for index, heading in enumerate(headings)}
    numeric = {key for key, cells in columns.items() if any(re.fullmatch(_NUMBER, cell) for cell in cells)}
    name_keys = [key for key in _NAME_HEADINGS if key in columns and not (key in _EITHER and key in numeric)]
    label_keys = [key for key in _LABEL_HEADINGS if key in numeric]
    if not name_keys or not label_keys:
        raise InputError(
            f"{path} needs a column `label` of whole numbers and a column `name`, with a row for each class."
        )
    if any(columns[key] != columns[label_keys[0]] for key in label_keys):
        raise InputError(f"In {path}, the labels could be in the columns {listed(label_keys)}. Keep one of them.")
    entries = []
    for row, label, name in zip(rows, columns[label_keys[0]], columns[name_keys[0]], strict=True):
        if not re.fullmatch(_NUMBER, label) or not name:
            raise InputError(
                f"{path}, line {row.line}: the label is {label!r} and the name is {name!r}. "
                "Give a whole number and a name, or remove the line."
            )
        entries.append(_entry(path, row.line, label, name))
    return entries


def _from_lines(path: Path, lines: dict[int, str]) -> list[_Entry] | None:
    """The classes of a file without a header, or None if no line has a label."""
    matches = [{number: re.fullmatch(form, text) for number, text in lines.items()} for form in _LINE_FORMS]
    best = max(matches, key=lambda found: sum(map(bool, found.values())))
    if not any(best.values()):
        return None
    entries = []
    for number, found in best.items():
        if not found:
            raise InputError(
                f"{path}, line {number}: {lines[number]!r} is not a label and a name in the form of the other lines. "
                "Correct it, or start it with #. A header must name the columns `label` and `name`."
            )
        entries.append(_entry(path, number, found["label"], found["name"] or found.groupdict().get("quoted") or ""))
    return entries


def _from_names(path: Path, lines: dict[int, str]) -> list[_Entry]:
    """A name in each line, or all names in one line. The position of a name is its label."""
    names = list(lines.items())
    if len(names) == 1:
        names = [(names[0][0], part) for part in re.split("[,;\t]", names[0][1].strip("[]"))]
    for (number, text), (before, _) in zip(names, names[:1] + names, strict=False):
        if re.search("[,;\t|]", text) or not text.strip() or text.isdecimal():
            raise InputError(f"{path}, line {number}: {text!r} is not one name. Add the header 'label,name'.")
        if number > before + 1:
            raise InputError(
                f"{path}, line {before + 1}: a gap in a list of names could stand for a label. "
                "Remove the line, or write lines such as '1,liver'."
            )
    entries = [_Entry(number, label, text.strip("\"' ")) for label, (number, text) in enumerate(names)]
    if len(entries) == 1:
        return [entries[0]._replace(label=1)]
    if not _BACKGROUND.fullmatch(entries[0].name):
        raise InputError(
            f"{path} is a list of names that starts with {entries[0].name!r}, which could be label 0 or label 1. "
            "Start the list with 'background', or write lines such as '1,liver'."
        )
    return entries


def _entries(path: Path) -> list[_Entry]:
    text = _COMMENT.sub("", read_text(path))
    if found := find_table(path, text, _is_header):
        return _from_columns(path, *found)
    lines = {number: line.strip() for number, line in enumerate(text.split("\n"), start=1) if line.strip(" \t,;")}
    if not lines:
        raise InputError(f"{path} holds no classes. Write lines such as '1,liver'.")
    return _from_lines(path, lines) or _from_names(path, lines)


def read_class_list(path: Path) -> dict[str, int]:
    """The label of each class, by name."""
    by_name: dict[str, _Entry] = {}
    by_label: dict[int, _Entry] = {}
    for entry in _entries(path):
        earlier = by_name.get(name_key(entry.name)) or by_label.get(entry.label)
        if earlier and (earlier.label, earlier.name) != (entry.label, entry.name):
            raise InputError(
                f"{path}, line {entry.line}: {entry.label} ({entry.name}) repeats the label or the name of "
                f"{earlier.label} ({earlier.name}). Give each class one of each. For regions, use a YAML file."
            )
        by_name[name_key(entry.name)] = entry
        by_label[entry.label] = entry
    return {class_name(entry.name): entry.label for entry in by_label.values()}
