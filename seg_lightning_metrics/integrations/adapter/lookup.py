"""Looking into a step's output and its batch, whatever containers they are made of."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple, TypeGuard, cast

from ...errors import InputError, listed
from ...inputs.arrays import Images, is_array, is_case_list

Key = str | int | None

_SUBSCRIPT = re.compile(r"""\[(?:'(.*?)'|"(.*?)"|(-?\d+))\]""")
_OTHER_OUTPUT = re.compile(r"^(?:\S+'s output|predict's result)")
_REMARKS = re.compile(r"(?:, upsampled)?(?: \([^\]]*)?$")  # what the log line says after the source


class Keys(NamedTuple):
    """Dotted paths into the step's output or the batch. False means that there is no such part."""

    pred_key: Key = None
    target_key: Key = None
    spacing_key: Key | Literal[False] = None
    case_id_key: Key | Literal[False] = None
    image_key: Key = None
    slice_key: Key = None
    metadata_keys: tuple[str, ...] = ()


class Part(NamedTuple):
    """A part of a step's output or of its batch, with the path to that part."""

    value: object
    path: tuple[str, ...]  # the first name is "output" or "batch"

    @property
    def name(self) -> str:
        return self.path[-1]

    @property
    def key(self) -> str:
        """What to give as a `*_key` option to choose this part."""
        return ".".join(self.path)

    @property
    def source(self) -> str:
        """The path as Python writes it, such as `batch['label']`."""
        steps = (name if name.lstrip("-").isdecimal() else repr(name) for name in self.path[1:])
        return self.path[0] + "".join(f"[{step}]" for step in steps)

    @property
    def images(self) -> Images:
        """TorchIO keeps an image's tensor under "data"."""
        is_torchio = isinstance(self.value, Mapping) or is_records(self.value)
        return cast(Images, self.child("data").value if is_torchio else self.value)

    @property
    def holds_images(self) -> bool:
        images = self.images
        if is_array(images):
            return images.ndim >= 3
        return is_case_list(images) and images[0].ndim >= 2

    @property
    def has_names(self) -> bool:
        """Whether the children have names, as in a dict or a dataclass, and not just positions."""
        is_sequence = isinstance(self.value, list | tuple)
        if is_sequence:
            return is_records(self.value) or hasattr(self.value, "_fields")
        return self.value is not None and not is_array(self.value)

    def child(self, name: str) -> Part:
        """The child of this name. A child that does not exist has the value None."""
        return Part(_child(self.value, name), (*self.path, name))

    def children(self) -> Iterator[Part]:
        value = self.value[0] if is_records(self.value) else self.value
        names: Sequence[object]
        if isinstance(value, Mapping):
            names = list(value)
        elif isinstance(value, list | tuple):
            names = getattr(value, "_fields", range(len(value)))
        else:
            names = [] if is_array(value) else [*getattr(value, "__dict__", ()), *getattr(value, "__slots__", ())]
        return (self.child(str(name)) for name in names)

    def named_images(self, names: Sequence[str]) -> list[Part]:
        return [part for part in map(self.child, names) if part.holds_images]

    def follow(self, path: str) -> Part:
        """A name may have dots in it, so the longest one that fits is taken at each step."""
        names = path.split(".")
        children = ((count, self.child(".".join(names[:count]))) for count in range(len(names), 0, -1))
        count, child = next((count, child) for count, child in children if child.value is not None or count == 1)
        return child.follow(".".join(names[count:])) if names[count:] else child

    def __str__(self) -> str:
        value = self.value
        if isinstance(value, Mapping):
            return f"a dict of {listed(value)}"
        if is_array(value):
            return f"a tensor of shape {tuple(value.shape)}"
        if value is None:
            return "None"
        parts = listed(part.name for part in self.children())
        return f"a {type(value).__name__}" + (f" of {parts}" if parts else "")


class OtherOutput(NamedTuple):
    """What holds the prediction, if the step's own output does not."""

    value: object
    source: str


class Step(NamedTuple):
    """What a step returned, and the batch that it got."""

    output: Part
    batch: Part
    name: str  # such as validation_step
    other_output: OtherOutput | None = None
    other_remedies: Callable[[], list[str]] = list  # for a step with no prediction
    entries_before: Mapping[str, object] | None = None  # of a batch that is a dict, before the step could replace any

    @classmethod
    def of(cls, output: object, batch: object, name: str) -> Step:
        return cls(Part(output, ("output",)), Part(batch, ("batch",)), name)

    @property
    def named_places(self) -> list[Part]:
        """Where the batch's names are: in the batch itself, or in the dicts of a tuple."""
        if self.batch.has_names:
            return [self.batch]
        return [part for part in self.batch.children() if isinstance(part.value, Mapping)]

    @property
    def unnamed_parts(self) -> list[Part]:
        """The entries of a batch that is a tuple."""
        return [] if self.batch.has_names else list(self.batch.children())

    def as_loaded(self, part: Part) -> Part:
        """An entry of the batch as the step got it."""
        before = Part(self.entries_before, self.batch.path).child(part.name)
        return before if before.path == part.path and before.holds_images else part

    def find_all(self, key: str | int, option: str) -> list[Part]:
        """The parts at a path: first in the output, then in the batch, unless the path starts with one of the two."""
        path = dotted(key)
        root, _, rest = path.partition(".")
        for place in (self.output, self.batch):
            part = place.follow(rest) if rest else place
            is_also_a_field = not rest and place.has_names and self.output.child(root).value is not None
            if root == place.name and part.value is not None and not is_also_a_field:
                return [part]
        found = [place.follow(name) for name in dict.fromkeys([str(key), path]) for place in (self.output, self.batch)]
        found = [part for part in found if part.value is not None]
        if not found:
            raise InputError(
                f"{option}={key!r} is in neither the step's output ({self.output}) nor the batch ({self.batch}). "
                "Correct it."
            )
        return found

    def find(self, key: str | int, option: str) -> Part:
        return self.find_all(key, option)[0]

    def in_output(self, name: str) -> Part | None:
        part = self.output.child(name)
        return part if self.output.has_names and part.value is not None else None

    def in_batch(self, name: str) -> Part | None:
        parts = (place.child(name) for place in self.named_places)
        return next((part for part in parts if part.value is not None), None)


def dotted(key: str | int) -> str:
    """A key may also be a source as the log line prints it: `batch['label']` is `batch.label`."""
    source = _OTHER_OUTPUT.sub("output", str(key))
    if not re.match(r"(output|batch)\b", source):
        return source
    return _SUBSCRIPT.sub(lambda match: f".{match[match.lastindex or 0]}", _REMARKS.sub("", source))


def is_records(value: object) -> TypeGuard[list[Mapping[str, object]]]:
    """Whether the value is a decollated batch: a dict for each case."""
    return isinstance(value, list) and len(value) > 0 and all(isinstance(item, Mapping) for item in value)


def several_candidates(what: str, option: str, parts: Sequence[Part]) -> InputError:
    choices = " or ".join(f"{option}={part.key!r}" for part in parts)
    return InputError(
        f"There is more than one candidate for {what}: {listed(part.name for part in parts)}. Set {choices}."
    )


def _child(value: object, name: str) -> object:
    if isinstance(value, Mapping):
        return value.get(name, value.get(int(name)) if name.isdecimal() else None)
    if isinstance(value, list | tuple) and name.lstrip("-").isdecimal():
        return value[int(name)] if -len(value) <= int(name) < len(value) else None
    if is_records(value):
        children = [_child(record, name) for record in value]
        return None if children[0] is None else children
    child = getattr(value, name, None)
    return None if callable(child) else child
