"""The one set of options that every entry point, YAML file and command line takes."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from functools import cache, cached_property, lru_cache
from importlib import resources
from typing import Any, TypeVar

import numpy as np

from .classes import Classes, class_name, parse_classes
from .errors import InputError, listed, suggestion
from .metrics import Metric, find_metric

PRESETS = ("brats2023-gli", "brats2023-men", "brats2023-met", "kits23")
MOST_DILATIONS = 5  # more could join lesions across the kernels' margin
PerClass = float | tuple[float, ...] | dict[str, float]
Function = TypeVar("Function", bound=Callable[..., Any])


def _number(value: Any, high: float = math.inf, finite: bool = True) -> float:
    try:  # a string too: YAML reads 1e-5 and inf as text
        number = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not 0 <= number <= high or (finite and math.isinf(number)):
        raise InputError("Give a number of at least 0." if math.isinf(high) else f"Give a number from 0 to {high}.")
    return number


def _whole(value: Any, low: float, high: float) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or not low <= value <= high:
        raise InputError("Give a whole number." if math.isinf(high) else f"Give a whole number from {low} to {high}.")
    return int(value)


def _choice(*choices: Any) -> Callable[[Any], Any]:
    def check(value: Any) -> Any:
        if (
            not isinstance(value, str | int)
            or (value := value.lower() if isinstance(value, str) else value) not in choices
        ):
            raise InputError(suggestion(str(value), map(str, choices)))
        return value

    return check


def _per_class(value: Any) -> PerClass:
    if isinstance(value, Mapping):
        return {class_name(name): _number(number) for name, number in value.items()}
    return tuple(map(_number, value)) if np.ndim(value) == 1 else _number(value)


def _metrics(value: Any) -> tuple[str, ...]:
    names = value.replace(",", " ").split() if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or not names:
        raise InputError("Give a list of metric names.")
    return tuple(dict.fromkeys(find_metric(str(name).strip().lower()).name for name in names))


def as_lists(value: Any) -> Any:
    """Nested lists, from arrays or from tensors on any device."""
    if isinstance(value, list | tuple):
        return [as_lists(one) for one in value]
    return value.tolist() if hasattr(value, "tolist") else value


def parse_sizes(value: Any) -> Any:
    """Voxel sizes as plain numbers: one, one for each axis, or those for each case."""
    parts = [value] if not isinstance(value, list | tuple) else value
    if any("float16" in str(part.dtype) for part in parts if hasattr(part, "dtype")):
        raise InputError("It is in half precision, which rounds 0.7 to 0.6992. Keep it in float32 or float64.")
    try:
        sizes = np.array(as_lists(value), float)
    except (TypeError, ValueError):
        sizes = np.array(math.nan)
    if sizes.ndim > 2 or not sizes.size or not all(1e-9 <= size <= 1e9 for size in sizes.ravel().tolist()):
        raise InputError("Give a positive size in mm for each axis, for all cases or for each case.")
    return sizes.tolist()


def _threshold(value: Any) -> float:
    if (number := _number(value, 1)) in (0, 1):
        raise InputError("Give a probability between 0 and 1.")
    return number


def _option(default: Any, kind: Any, parse: Callable[[Any], Any], description: str) -> Any:
    """`kind` is what users may write, and `parse` checks it."""
    return field(default=default, metadata={"kind": kind, "parse": parse, "help": description})


_PER_CLASS = float | list[float] | dict[Any, float]


@dataclass(frozen=True)
class Options:
    """Checked options. Make them with `Options.of`."""

    classes: Classes | None = _option(
        None,
        int | list[Any] | dict[Any, Any],
        parse_classes,
        "A count, a list of names, or a mapping from name to a label or a list of labels.",
    )
    metrics: tuple[str, ...] | None = _option(
        None, list[str] | str, _metrics, "Metric names. By default dice, iou, hd95 and, where there are scores, auc."
    )
    spacing: Any = _option(
        None, float | list[Any], parse_sizes, "mm per voxel, in the array's axis order. By default from the data."
    )
    spatial_dims: int | str = _option(
        "auto", int | str, _choice("auto", 2, 3), "2 or 3, where axis 1 could be channels or depth."
    )
    include_background: bool = _option(False, bool, _choice(False, True), "Whether label 0 is scored.")
    ignore_index: int | None = _option(
        None, int, lambda value: _whole(value, -math.inf, math.inf), "The reference label of voxels to leave out."
    )
    pred_type: str = _option(
        "auto", str, _choice("auto", "labels", "logits", "probabilities"), "labels, logits or probabilities."
    )
    activation: str = _option(
        "auto", str, _choice("auto", "softmax", "sigmoid"), "softmax (exclusive classes) or sigmoid (a channel each)."
    )
    threshold: float = _option(0.5, float, _threshold, "A sigmoid probability above it is foreground.")
    convention: str = _option(
        "monai",
        str,
        _choice("monai", "medpy", "deepmind", "simpleitk"),
        "Whose surface distances: monai, medpy, deepmind or simpleitk.",
    )
    tolerance: PerClass = _option(1.0, _PER_CLASS, _per_class, "For nsd: a distance, or one for each class name.")
    both_empty: str = _option(
        "skip", str, _choice("skip", "perfect"), "skip or perfect: a class that is in neither mask."
    )
    missing_distance: float | str = _option(
        "diagonal",
        float | str,
        lambda value: value if value == "diagonal" else _number(value, finite=False),
        "diagonal, or a number: the distance where one mask is empty.",
    )
    smooth: float = _option(0.0, float, _number, "Added to the numerator and denominator of Dice and IoU.")
    class_weights: PerClass = _option(1.0, _PER_CLASS, _per_class, "Weights of the mean over classes, by class name.")
    lesion_dilation: int = _option(
        1, int, lambda value: _whole(value, 0, MOST_DILATIONS), "Dilations that join reference components to lesions."
    )
    lesion_min_volume: float = _option(0.0, float, _number, "Lesions of at most this many mm³ are left out.")
    worst_cases: int | None = _option(
        None,
        int,
        lambda value: _whole(value, 0, 100),
        "How many worst cases to keep a picture of. By default 3 for the callback and for files, else 0.",
    )
    backend: str = _option("auto", str, _choice("auto", "cpu", "cuda"), "Whose kernels run: auto, cpu or cuda.")
    preset: str | None = _option(
        None, str, _choice(*PRESETS), f"A challenge's protocol: {', '.join(PRESETS)}. Other options win over it."
    )

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Options:
        """Check what a user wrote. None stands for an option that was not given."""
        # Options of words alone are remembered: on a small case, checking them takes longer than the distances do.
        items = tuple((name, tuple(value) if type(value) is list else value) for name, value in given.items())
        simple = all(type(one) is str for _, value in items for one in (value if type(value) is tuple else [value]))
        return _of_words(items) if simple else cls._checked(given)

    @classmethod
    def _checked(cls, given: Mapping[str, Any]) -> Options:
        values = _parse(given)
        if "preset" in values:
            values = _preset(values["preset"]) | values
        classes = values.get("classes")
        if classes and isinstance(given.get("classes"), Mapping) and "ignore" in classes.names:  # as in nnU-Net
            (label, *others) = classes.labels[classes.names.index("ignore")]
            if others or values.setdefault("ignore_index", label) != label:
                raise InputError("The class 'ignore' and `ignore_index` name several labels. Only one can be ignored.")
            values["classes"] = classes.where(name != "ignore" for name in classes.names)
        return cls(**values)

    @cached_property
    def named_metrics(self) -> tuple[Metric, ...]:
        return tuple(map(find_metric, self.metrics or ()))

    @cached_property
    def needs_scores(self) -> bool:
        return any(metric.statistic == "histograms" for metric in self.named_metrics)

    @property
    def pictures_for_people(self) -> int:
        """`worst_cases`, for the interfaces whose reports are looked at."""
        return 3 if self.worst_cases is None else self.worst_cases

    def metrics_for(self, scores: bool) -> tuple[Metric, ...]:
        return self.named_metrics or tuple(map(find_metric, ("dice", "iou", "hd95", "auc")[: 3 + scores]))

    def by_class(self, option: str, names: tuple[str, ...], default: float | None = None) -> np.ndarray:
        """The value of `tolerance` or `class_weights` for each scored class."""
        value, declared = getattr(self, option), self.classes.names if self.classes else ()
        if isinstance(value, float):
            return np.full(len(names), value)
        if isinstance(value, tuple):
            if len(value) not in (len(names), len(declared)):
                raise InputError(f"`{option}` has {len(value)} values for the classes {listed(names)}. Give one each.")
            value = dict(zip(names if len(value) == len(names) else declared, value, strict=True))
        for name in value.keys() - {*names, *declared}:
            if declared or not name.isdecimal():  # a label may be found in a later case
                raise InputError(f"`{option}` names {name!r}, which is no class. The classes are {listed(names)}.")
        if default is None and (missing := [name for name in names if name not in value]):
            raise InputError(f"`{option}` has no value for {listed(missing)}. Give one for each class.")
        return np.array([value.get(name, default) for name in names])


FIELDS = {option.name: option for option in fields(Options)}


def _parse(given: Mapping[str, Any]) -> dict[str, Any]:
    values = {}
    for name, value in given.items():
        if name not in FIELDS:
            raise InputError(f"There is no option {name!r}. {suggestion(str(name), FIELDS)}")
        try:
            if value is not None:
                values[name] = FIELDS[name].metadata["parse"](value)
        except InputError as error:
            if name in ("classes", "metrics"):
                raise
            raise InputError(f"{name}={value!r} is not valid. {error}") from None
    return values


@lru_cache(64)
def _of_words(items: tuple[tuple[str, Any], ...]) -> Options:
    return Options._checked(dict(items))


@cache
def _preset(name: str) -> dict[str, Any]:
    import yaml

    return _parse(yaml.safe_load((resources.files(__package__) / "presets" / f"{name}.yaml").read_bytes()))


def takes_options(function: Function) -> Function:
    """Spell out `**options` in the signature, which is where LightningCLI and editors look."""
    signature = inspect.signature(function, eval_str=True)
    *own, rest = signature.parameters.values()
    options = [
        inspect.Parameter(name, rest.KEYWORD_ONLY, default=None, annotation=option.metadata["kind"] | None)
        for name, option in FIELDS.items()
    ]
    function.__signature__ = signature.replace(parameters=[*own, *options])  # type: ignore[attr-defined]
    return function
