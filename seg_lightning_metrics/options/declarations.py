"""Every option, declared once: its type, default, check, description and place in the protocol.

This file does not postpone its annotations, because jsonargparse and `OPTIONS` read them at run time.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, NotRequired, TypedDict, get_args, get_type_hints

import numpy as np

from ..classes import parse_classes
from . import checks
from .postprocess import PostprocessOption, check_postprocess

DEFAULT_THRESHOLD = 0.5
BY_CLASS_OPTIONS = ("tolerance", "class_weights")  # these options may have a number for each class
MOST_DILATIONS = 5  # BraTS uses up to 3
MOST_PICTURES = 100
WIDEST_BOUNDARY = 1000

Convention = Literal["monai", "medpy", "deepmind", "simpleitk", "panoptica"]
Preset = Literal[
    "autopet3",
    "brats2023-gli",
    "brats2023-men",
    "brats2023-met",
    "brats2026-gli",
    "brats2026-met",
    "hecktor22",
    "isles22",
    "isles24",
    "kits23",
    "picai",
]
# "if read": if a chosen metric or its statistic takes the option. "if set": if the option does not have its default.
InProtocol = Literal["always", "if read", "if set", "never"]
NameOrLabel = Any  # text or a number. A Mapping's key type is invariant, so `str | int` would refuse dict[str, int]
ClassesOption = int | Sequence[str | int] | Mapping[NameOrLabel, int | Sequence[int] | str]
NumberByClass = float | Sequence[float] | Mapping[NameOrLabel, float]
SpacingOption = float | Sequence[float] | Sequence[Sequence[float]] | np.ndarray


@dataclass(frozen=True, repr=False)
class Option:
    """What an annotation in `Options` says besides the type."""

    default: object
    check: checks.Check | None = None  # by default, the value must be one of the type's literal choices
    protocol: InProtocol = "never"
    of_metrics: bool = False  # only metrics read the option, so it may be set in vain
    type: object = None

    def __repr__(self) -> str:
        return f"default {self.default!r}"


def _of_metrics(default: object, check: checks.Check | None = None, protocol: InProtocol = "if read") -> Option:
    return Option(default, check, protocol, of_metrics=True)


class OptionsWithoutClasses(TypedDict):
    """`evaluate_files` has its own `classes`, which may also be a path."""

    metrics: NotRequired[Annotated[Sequence[str] | str | None, Option(None, checks.metric_names)]]
    """The names of the metrics. Default: None, which is dice, iou, hd95 and, for logits or probabilities, auc."""

    spacing: NotRequired[Annotated[SpacingOption | None, Option(None, checks.spacing)]]
    """The size of a voxel in mm, in the order of the array's axes. Default: None, which takes it from the data's
    metadata. If there is none, distances are in voxels."""

    spatial_dims: NotRequired[Annotated[Literal["auto", 2, 3] | None, Option("auto")]]
    """Whether the images are 2D or 3D, for arrays whose axis 1 could be channels or depth. Default: 'auto'."""

    include_background: NotRequired[Annotated[bool | None, Option(False, checks.one_of(False, True))]]
    """Whether the background is scored. It must be given if label 0 has a name such as 'sky'. Default: False."""

    ignore_index: NotRequired[Annotated[int | Sequence[int] | None, Option(None, checks.labels, "always")]]
    """A label, or a list of labels. Voxels that have it in the reference are left out of both masks. Default: None."""

    pred_type: NotRequired[Annotated[Literal["auto", "labels", "logits", "probabilities"] | None, Option("auto")]]
    """What the prediction's values are. Default: 'auto'."""

    activation: NotRequired[Annotated[Literal["auto", "softmax", "sigmoid"] | None, Option("auto")]]
    """softmax if the classes exclude each other, or sigmoid if each channel is a class of its own. Default: 'auto'."""

    threshold: NotRequired[Annotated[float | None, Option(DEFAULT_THRESHOLD, checks.probability, "always")]]
    """A probability above it is foreground. It applies to sigmoid channels and to a softmax of two. 0 is for a
    detection map, which is 0 outside its candidates. Default: 0.5."""

    postprocess: NotRequired[Annotated[PostprocessOption | None, Option(None, check_postprocess, "always")]]
    """Steps on each predicted class before it is scored: 'largest_component', 'fill_holes' or {'remove_small': mm³}.
    Give one, a list, or a list for each class name. Default: None."""

    convention: NotRequired[Annotated[Convention | None, _of_metrics("monai", protocol="always")]]
    """The tool whose definition of surface distances is used. Default: 'monai'."""

    tolerance: NotRequired[
        Annotated[NumberByClass | Literal["voxel"] | None, _of_metrics(1.0, checks.tolerance, "always")]
    ]
    """For nsd, the distance up to which a surface point is right: one number, one for each class, or 'voxel' for each
    case's smallest spacing. Default: 1.0."""

    both_empty: NotRequired[Annotated[Literal["skip", "perfect"] | None, Option("skip", protocol="always")]]
    """How a class is scored in a case where neither mask has it. Default: 'skip'."""

    empty_reference: NotRequired[Annotated[Literal["score", "skip"] | None, Option("score", protocol="if set")]]
    """With 'skip', a class is not scored in a case whose reference lacks it, though its false positives are still
    counted, also in pooled metrics. Default: 'score'."""

    no_overlap: NotRequired[Annotated[Literal["measure", "miss"] | None, _of_metrics("measure", protocol="if set")]]
    """With 'miss', two masks that share no voxel get the surface scores of a miss. Default: 'measure'."""

    missing_distance: NotRequired[
        Annotated[
            float | Literal["diagonal", "inf"] | None, _of_metrics("diagonal", checks.distance_or_diagonal, "always")
        ]
    ]
    """The distance where one of the two masks is empty: a number, or the image's diagonal. Default: 'diagonal'."""

    smooth: NotRequired[Annotated[float | None, _of_metrics(0.0, checks.number, "always")]]
    """A number that is added to the numerator and the denominator of Dice and IoU. Default: 0.0."""

    class_weights: NotRequired[Annotated[NumberByClass | None, Option(1.0, checks.number_by_class, "always")]]
    """The weights of the mean over classes, by name or in order. Default: 1.0."""

    lesion_dilation: NotRequired[Annotated[int | None, _of_metrics(1, checks.whole_number(0, MOST_DILATIONS))]]
    """How often the reference is dilated, from 0 to 5, to join nearby components into one lesion. Default: 1."""

    lesion_min_volume: NotRequired[Annotated[float | None, _of_metrics(0.0, checks.number)]]
    """Lesions of at most this many mm³ are left out. Default: 0.0."""

    instances: NotRequired[Annotated[Literal["components", "ids"] | None, Option("components", protocol="if set")]]
    """What an object is. With 'ids', each value but 0 is one object, and all objects are one class.
    Default: 'components'."""

    connectivity: NotRequired[Annotated[Literal[4, 6, 8, 18, 26] | None, _of_metrics(26)]]
    """How many neighbours a voxel of a component has: 6, 18 or 26, and in 2D 4 or 8. Default: 26."""

    match_iou: NotRequired[Annotated[float | Sequence[float] | None, _of_metrics(None, checks.iou_levels)]]
    """The least IoU of two objects that are matched. 0 takes any overlap. With a list, scores are averaged over it.
    Default: None, which is above 0.5."""

    matching: NotRequired[Annotated[Literal["optimal", "greedy", "dice"] | None, _of_metrics("optimal")]]
    """How objects are matched one to one: 'optimal' for the most pairs, 'greedy' from the highest IoU down, or 'dice'
    for the largest sum of Dice. Default: 'optimal'."""

    instance_means: NotRequired[Annotated[Literal["matched", "large"] | None, _of_metrics("matched")]]
    """What instance_dice, instance_hd95 and instance_nsd are means over: the 'matched' pairs, or the 'large' reference
    objects, found or missed, and all false objects. Default: 'matched'."""

    large_volume: NotRequired[Annotated[float | None, _of_metrics(20.0, checks.number)]]
    """A reference object of at least this many mm³ is large. Default: 20.0."""

    unmatched_distance: NotRequired[
        Annotated[float | Literal["inf"] | None, _of_metrics(None, checks.distance_or_infinity)]
    ]
    """What instance_hd95 takes for objects without a partner. Default: None, which is `missing_distance`."""

    boundary_width: NotRequired[Annotated[int | None, _of_metrics(1, checks.whole_number(1, WIDEST_BOUNDARY))]]
    """For boundary_iou, the width in voxels of the band inside each mask's edge. Default: 1."""

    statistic_options: NotRequired[Annotated[Mapping[str, object] | None, Option(None, checks.mapping_of_plain_data)]]
    """Values for the options of your own statistics and metrics, by name. Default: None."""

    worst_cases: NotRequired[Annotated[int | Literal["all"] | None, Option(None, checks.count_or_all(MOST_PICTURES))]]
    """How many of each class's worst cases get a picture, by Dice and by distance, or 'all'. Default: None, which is 3
    for the callback, for files and where `evaluate` gets an `image`, else 0."""

    backend: NotRequired[Annotated[Literal["auto", "cpu", "cuda"] | None, Option("auto")]]
    """Which kernels run. With auto, CUDA tensors are scored on their GPU. Default: 'auto'."""

    preset: NotRequired[Annotated[Preset | None, Option(None, protocol="always")]]
    """A challenge's classes, metrics and settings. Options that are given beside it win. Default: None."""


class Options(OptionsWithoutClasses):
    """The keyword arguments that all entry points share. `None` for any of them means that it is not given.

    Use it to keep options in a variable that editors and mypy can check.

    Example:
        >>> from seg_lightning_metrics import Dice
        >>> options: Options = {"classes": ["background", "liver"], "both_empty": "perfect"}
        >>> dice = Dice(**options)
    """

    classes: NotRequired[Annotated[ClassesOption | None, Option(None, parse_classes)]]
    """A count, a list of names whose positions are the labels, or a mapping from a name to one label or several.
    Default: None, which takes the channels, or the labels that are found."""


def _complete(annotation: object) -> Option:
    (annotated,) = get_args(annotation)
    kind, option = get_args(annotated)
    choices = get_args(get_args(kind)[0])
    return replace(option, type=kind, check=option.check or checks.one_of(*choices))


_HINTS = get_type_hints(Options, include_extras=True)
OPTIONS = {name: _complete(_HINTS[name]) for name in ("classes", *_HINTS)}
