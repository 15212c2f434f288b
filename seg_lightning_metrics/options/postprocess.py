"""The option `postprocess`: its types, its check, and its sentence for the methods paragraph."""

from collections.abc import Mapping, Sequence
from typing import Literal, cast

from ..classes import class_name, is_sequence
from ..errors import InputError
from .checks import number

Step = Literal["largest_component", "fill_holes"] | Mapping[Literal["remove_small"], float]
PostprocessOption = Step | Sequence[Step] | Mapping[str, Step | Sequence[Step]] | Mapping[int, Step | Sequence[Step]]
Checked = list[Step] | dict[str, list[Step]]  # for all classes, or by class


def check_postprocess(value: object) -> Checked | None:
    """The steps in their standard form, or None if there are no steps."""
    if isinstance(value, Mapping) and "remove_small" not in value:
        by_class = {class_name(name): _steps(steps) for name, steps in value.items()}
        return {name: steps for name, steps in by_class.items() if steps} or None
    return _steps(value) or None


def steps_for(option: Checked, name: str) -> list[Step]:
    return option.get(name, []) if isinstance(option, dict) else option


def measures_volumes(option: Checked) -> bool:
    lists = option.values() if isinstance(option, dict) else [option]
    return any(isinstance(step, Mapping) for steps in lists for step in steps)


def methods_sentence(option: Checked, protocol: Mapping[str, object]) -> str:
    def words(steps: list[Step]) -> str:
        return ", then ".join(_words(step, protocol) for step in steps)

    if isinstance(option, dict):
        parts = [f"for {name}, {words(steps)}" for name, steps in option.items()]
        return f"The predictions were post-processed before scoring: {'; '.join(parts)}."
    return f"The predictions were post-processed before scoring: for each class, {words(option)}."


def _words(step: Step, protocol: Mapping[str, object]) -> str:
    if isinstance(step, Mapping):
        unit = "mm³ (mm² in 2D)" if protocol["unit"] == "mm" else "voxels"
        parts = "objects" if protocol.get("instances") == "ids" else "connected components"
        return f"{parts} of less than {step['remove_small']:g} {unit} were removed"
    return "holes were filled" if step == "fill_holes" else "only the largest connected component was kept"


def _steps(value: object) -> list[Step]:
    if isinstance(value, str):
        value = value.replace(",", " ").split()
    items = cast(Sequence[object], value if is_sequence(value) else [value])
    return [_step(item) for item in items]


def _step(value: object) -> Step:
    if isinstance(value, str) and value in ("largest_component", "fill_holes"):
        return cast(Step, value)
    if isinstance(value, str) and value.startswith("remove_small="):  # as on the command line
        return {"remove_small": number(value.removeprefix("remove_small="))}
    if isinstance(value, Mapping) and list(value) == ["remove_small"]:
        return {"remove_small": number(value["remove_small"])}
    raise InputError(
        f"{value!r} is not a step. The steps are 'largest_component', 'fill_holes' and {{'remove_small': mm³}}. "
        "Give one, a list of them, or a list for each class name."
    )
