"""Write api.md from the docstrings of the public names. `make api` runs this, and a test keeps the page current."""

import inspect
import re
import textwrap
from functools import cached_property
from pathlib import Path

import seg_lightning_metrics as package
from seg_lightning_metrics.options import OPTIONS
from seg_lightning_metrics.options.signatures import descriptions

PAGE = Path(__file__).with_name("api.md")
INTRODUCTION = """\
# API reference

Every public name of `seg_lightning_metrics`. `make api` writes this page from the docstrings, which `help()` shows too.
"""
SECTIONS_WITH_ENTRIES = ("Args", "Attributes", "Raises")


def public_members(cls):
    """The documented methods and properties that this package defines for a class."""
    members = {}
    for base in reversed(cls.__mro__):
        if base.__module__.startswith(package.__name__):
            members |= {name: member for name, member in vars(base).items() if not name.startswith("_")}
    routines = {name: getattr(member, "__func__", member) for name, member in members.items()}
    kinds = (property, cached_property, type(public_members))
    return {name: member for name, member in routines.items() if isinstance(member, kinds) and member.__doc__}


def call_of(name, function):
    """The parameters with their defaults. The shared options are listed once, under `Options`."""
    parameters = [one for one in inspect.signature(function).parameters.values() if one.name not in ("self", "cls")]
    takes_options = any(one.name == "convention" for one in parameters)
    own = [one.replace(annotation=one.empty) for one in parameters if not (takes_options and one.name in OPTIONS)]
    if takes_options:
        own.append(inspect.Parameter("options", inspect.Parameter.VAR_KEYWORD))
    call = textwrap.fill(f"{name}{inspect.Signature(own)}", 112, subsequent_indent="    ")
    return f"```text\n{call}\n```"


def entries(text):
    """The entries of a section such as Args, as a list."""
    lines = []
    for entry in re.split(r"\n(?=\S)", text):
        name, _, description = " ".join(entry.split()).partition(": ")
        if name == "preset":
            lines.append("- `**options`: See [`Options`](#options).")
        elif descriptions().get(name) != description:
            lines.append(f"- `{name}`: {description}")
    return "\n".join(lines)


def markdown(docstring):
    introduction, *sections = re.split(r"^(\w+):\n", inspect.cleandoc(docstring), flags=re.MULTILINE)
    parts = [introduction.strip()]
    for title, indented in zip(sections[::2], sections[1::2], strict=True):
        text = textwrap.dedent(indented).strip()
        if title == "Example":
            text = "```text\n" + re.sub(r" +# doctest: .*", "", text) + "\n```"
        elif title in SECTIONS_WITH_ENTRIES:
            text = entries(text)
        parts += [f"**{'Arguments' if title == 'Args' else title}**", text]
    return "\n\n".join(parts)


def section_of(name, described_members):
    value = getattr(package, name)
    parts = [f"## {name}"]
    if inspect.isfunction(value) or getattr(value, "__signature__", None):
        parts.append(call_of(name, value))
    parts.append(markdown(value.__doc__))
    if name == "Options":
        return [*parts, "**Keys**", "\n".join(f"- `{option}`: {descriptions()[option]}" for option in OPTIONS)]
    for member_name, member in public_members(value).items() if inspect.isclass(value) else ():
        if member in described_members:  # an earlier class has inherited it too
            continue
        described_members.append(member)
        parts.append(f"### {name}.{member_name}")
        if inspect.isfunction(member):
            parts.append(call_of(member_name, member))
        parts.append(markdown(member.__doc__))
    return parts


def page():
    first = ["SegmentationCallback", "evaluate", "evaluate_files", "Options", "Report", "SegmentationMetrics"]
    names = dict.fromkeys([*first, *sorted(package.__all__, key=str.lower)])
    described_members = []
    contents = " · ".join(f"[{name}](#{name.lower()})" for name in names)
    sections = [part for name in names for part in section_of(name, described_members)]
    return "\n\n".join([INTRODUCTION.strip(), contents, *sections]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
