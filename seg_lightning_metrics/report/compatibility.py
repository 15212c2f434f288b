"""Whether two reports are comparable. They must agree in everything that the given metrics depend on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from ..engine.formulas import values_of
from ..engine.records import COUNTS, GEOMETRY
from ..engine.results import Results
from ..engine.tables import CaseTable
from ..errors import InputError, listed
from ..inputs.space.geometry import as_in_3d
from ..metrics import Metric, MetricInfo
from ..options import BY_CLASS_OPTIONS, OPTIONS
from .changes import has_formula, in_mm
from .selection import Names, find_names

_NOT_COMPARED = ("classes", "preset")  # what a preset sets is in the other entries
_ONLY_FOR_SOME_METRICS = ("unit", "volume_unit", "both_empty")
# A protocol lacks these options if they were not set, or if an earlier release did not have them.
_DEFAULTS = {name: option.default for name, option in OPTIONS.items() if option.protocol in ("if read", "if set")}
_SPACING_ERROR = 1e-4  # relative. Headers hold float32, and some programs round further


class Named(NamedTuple):
    """Results, with the name that messages give them."""

    name: str
    results: Results


def in_common_unit(named: Sequence[Named]) -> list[Named]:
    """An affine with steps of 1 may be a default, or may mean 1 mm. Beside a report in mm, the steps mean mm."""
    if all(one.results.protocol["unit"] != "mm" for one in named):
        return list(named)
    return [Named(name, in_mm(results)) for name, results in named]


def check_options(first: Named, second: Named, metrics: Sequence[str], ignored: Sequence[str] = ()) -> None:
    all_metrics = [*first.results.metrics.values(), *second.results.metrics.values()]
    only_for_some = {*_ONLY_FOR_SOME_METRICS, *(option for metric in all_metrics for option in metric.options)}
    only_for_some |= {name for name, option in OPTIONS.items() if option.of_metrics}
    if first.results.protocol["postprocess"] and "postprocess" not in ignored:  # then connectivity changes masks
        only_for_some.remove("connectivity")
    classes = [name for name in first.results.classes if name in second.results.classes]
    first_protocol = _DEFAULTS | first.results.protocol
    second_protocol = _DEFAULTS | second.results.protocol
    for option in sorted((first_protocol.keys() & second_protocol.keys()).difference(_NOT_COMPARED, ignored)):
        one = first_protocol[option]
        other = second_protocol[option]
        if _same_value(option, one, other, classes):
            continue
        difference = f"{first.name} and {second.name} differ in {option}: {one} against {other}."
        if option == "postprocess":
            raise InputError(f"{difference} Score both with the same steps, or give them to a Study as two models.")
        if option not in only_for_some:
            raise InputError(f"{difference} Score both with the same options.")
        readers = [name for name in metrics if option in _options_read(name, first.results)]
        if readers:
            raise InputError(f"{difference} Score both with the same options, or leave out {listed(readers)}.")


def check_references(first: Named, second: Named) -> None:
    """Both reports must already have equal cases and classes, in equal order."""
    differs = first.results.counts.reference != second.results.counts.reference
    if differs.any():
        cases = [first.results.cases[row] for row in np.flatnonzero(differs.any(axis=1))]
        classes = [first.results.classes[column] for column in np.flatnonzero(differs.any(axis=0))]
        raise InputError(
            f"{first.name} and {second.name} have different references for the cases {listed(cases)}, in the classes "
            f"{listed(classes)}. Score both against the same labels and classes, on the same grid. If one has fewer "
            "classes, choose those with `classes`."
        )


def check_grids(first: Named, second: Named, metrics: Sequence[str]) -> None:
    """Both reports must already have equal cases and classes, in equal order."""
    chosen = [first.results.metrics[name] for name in metrics]
    with_spacing = [name for name in metrics if "unit" in _options_read(name, first.results)]
    rows = np.flatnonzero(~_same_spacing(first.results, second.results))
    if with_spacing and len(rows):
        raise InputError(
            f"{first.name} and {second.name} have different spacings for the cases "
            f"{listed(first.results.cases[row] for row in rows)}. The first has {_grid(first.results, rows[0])} "
            f"against {_grid(second.results, rows[0])}. Score both with the same spacing, or leave out "
            f"{listed(with_spacing)}."
        )
    other_size = first.results.counts.voxels.max(axis=1) != second.results.counts.voxels.max(axis=1)
    if not other_size.any():
        return
    for metric in chosen:
        depends = _depends_on_size(metric, first.results) | _depends_on_size(metric, second.results)
        rows = np.flatnonzero(other_size & depends)
        if len(rows):
            remedy = "give `missing_distance` a number" if metric.unit == "distance" else "score both on the same grid"
            raise InputError(
                f"{first.name} and {second.name} have images of different sizes for the cases "
                f"{listed(first.results.cases[row] for row in rows)}, as after padding. {metric.name} depends on the "
                f"size there. Leave it out, or {remedy}."
            )


def _same_value(option: str, one: object, other: object, classes: list[str]) -> bool:
    if option == "connectivity":
        return as_in_3d(cast(int, one)) == as_in_3d(cast(int, other))
    if option not in BY_CLASS_OPTIONS:
        return one == other
    for name in classes:
        values = [given.get(name) if isinstance(given, dict) else given for given in (one, other)]
        if None not in values and values[0] != values[1]:
            return False
    return True


def _options_read(name: str, results: Results) -> set[str]:
    """The entries of the protocol that can change the metric's values."""
    metric = results.metrics[name]
    if not has_formula(metric):
        return {*metric.options, "unit", "volume_unit", "missing_distance", "both_empty"}
    options = metric.options_read(results.protocol)
    if metric.uses_spacing or _reads_voxel_volume(metric, results):
        options.add("unit")
    if metric.unit == "volume":
        options.add("volume_unit")
    return options


def _reads_voxel_volume(metric: Metric, results: Results) -> bool:
    """A formula may read `voxel_volume` although its metric has no unit. Such a formula fails without the column."""
    if metric.statistic.name != COUNTS:
        return False
    counts = dict(results.records.columns(COUNTS))
    del counts["voxel_volume"]
    try:
        _values_with_counts(metric, results, counts)
    except InputError:
        return True
    return False


def _values_with_counts(metric: Metric, results: Results, counts: dict[str, np.ndarray]) -> np.ndarray:
    return values_of(metric, results.with_table(COUNTS, CaseTable(counts)).records, results.protocol)


def _same_spacing(first: Results, second: Results) -> np.ndarray:
    """Whether each case has equal spacings, in any order of axes: files have (z, y, x), and MONAI has (x, y, z)."""
    same_volume = _close(first.counts.voxel_volume, second.counts.voxel_volume)
    one = first.records.columns(GEOMETRY)
    other = second.records.columns(GEOMETRY)
    not_recorded = (one["dims"] == 0) | (other["dims"] == 0)  # format 1 has only the voxel's volume

    # Where the sizes of the axes agree, each axis must keep its step. Padding leaves only the steps to compare.
    same_sizes = (np.sort(one["shape"]) == np.sort(other["shape"])).all(axis=1)
    same_axes = _close(_steps_by_size(one), _steps_by_size(other))
    same_steps = _close(np.sort(one["spacing"]), np.sort(other["spacing"]))
    same = np.where(same_sizes, same_axes, same_steps)
    if first.sources["spacing"] == second.sources["spacing"]:  # then axes of equal size were not exchanged
        same_shape = (one["shape"] == other["shape"]).all(axis=1)
        same &= ~same_shape | _close(one["spacing"], other["spacing"])
    return same_volume & (same | not_recorded)


def _steps_by_size(geometry: dict[str, np.ndarray]) -> np.ndarray:
    order = np.lexsort([geometry["spacing"], geometry["shape"]])
    return np.take_along_axis(geometry["spacing"], order, axis=1)


def _close(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.asarray(np.isclose(one, other, rtol=_SPACING_ERROR, atol=0).all(axis=1))


def _grid(results: Results, row: int) -> str:
    geometry = results.records.columns(GEOMETRY)
    dims = geometry["dims"][row]
    if not dims:
        return f"a voxel volume of {results.counts.voxel_volume[row, 0]:g}"
    steps = " × ".join(f"{step:g}" for step in geometry["spacing"][row, -dims:])
    return f"{steps} on {' × '.join(map(str, geometry['shape'][row, -dims:]))} voxels"


def _depends_on_size(metric: MetricInfo, results: Results) -> np.ndarray:
    """By case, whether more background around the masks would change the metric."""
    cases = len(results.cases)
    if metric.unit == "distance" and results.protocol["missing_distance"] == "diagonal":
        if "missing_distance" in metric.options:  # its statistic adds the diagonal for each missed object
            return np.ones(cases, bool)
        return (results.missed | results.spurious).any(axis=1)
    if not has_formula(metric):
        return np.zeros(cases, bool)
    if metric.statistic.name == COUNTS:
        counts = results.records.columns(COUNTS)
        padded = _values_with_counts(metric, results, counts | {"voxels": 2 * counts["voxels"]})
        changed = ~np.isclose(padded, results.values[metric.name], rtol=1e-12, atol=0, equal_nan=True)
        return np.broadcast_to(changed.any(axis=1), cases)
    counts_background = metric.statistic.needs_scores or "voxels" in results.records.columns(metric.statistic.name)
    return np.full(cases, counts_background)


def chosen_metrics(named: Sequence[Named], given: Names | None) -> list[str]:
    """The given metrics, or by default all shared metrics in which one model can be better than another."""
    shared = [name for name in named[0].results.metrics if all(name in one.results.metrics for one in named)]
    if shared and given is not None:
        return find_names(given, shared, "shared metric")
    chosen = [name for name in shared if any(one.results.metrics[name].better for one in named)]
    if not chosen:
        scored = "; ".join(f"{name} has {listed(results.metrics)}" for name, results in named)
        raise InputError(
            f"The reports share no score that is better in one direction: {scored}. Score all with the same metrics, "
            "or name one in `metrics`."
        )
    return chosen
