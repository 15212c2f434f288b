"""The decorators that declare statistics and metrics, and finding a metric by its name."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np

from ..errors import InputError, suggestion
from ..options import OPTIONS
from .columns import Columns
from .declarations import ANY_NUMBER, Formula, Metric, MetricInfo, MetricUnit, Range, Rows, Sentence, Statistic

STATISTICS: dict[str, Statistic] = {}
METRICS: dict[str, Metric] = {}
ON_CHANGE: list[Callable[[], None]] = []  # caches of what follows from the declarations, to be cleared

_NUMBERED = re.compile(r"(hd|f)(\d+(?:\.\d+)?)")
_FAMILIES = {"hd": "hdNN", "f": "f<beta>"}  # the names under which the numbered metrics are declared
_LARGEST_NUMBER = 100
_OTHER_NAMES = {"miou": "iou_pooled", "mean_iou": "iou_pooled", "jaccard": "iou", "dsc": "dice", "auroc": "auc"}
_RESERVED_OPTIONS = ("unit", "volume_unit")  # entries of the protocol that are not options


def statistic[Function: Callable[..., object]](
    *,
    rows: Rows = "case",
    methods: Sentence | list[Sentence] = "",
    poolable: bool | None = None,
    uses_spacing: bool = True,
    needs_scores: bool = False,
    batched: bool = False,
    in_threads: bool = False,
    lists_objects: bool = False,
    prepare: Callable[..., Columns] | None = None,
    is_miss: Callable[..., np.ndarray] | None = None,
    is_absent: Callable[..., np.ndarray] | None = None,
    unread_options: Callable[..., Collection[str]] | None = None,
) -> Callable[[Function], Function]:
    """Declare a function that measures something on the masks, for your own metrics to read.

    The function gets a `MaskPair` for each case and class in which at least one mask is not empty. The function's
    keyword-only parameters are its options. An option with a default is set through `statistic_options`. An option
    without a default is an option of the package, such as `tolerance`. Both kinds go into the report's protocol, so
    `compare` refuses reports that differ in them.

    Declare the function, and any function that you give as an argument, at the top level of a module. Then pickling
    works, and processes started by `ddp_spawn` know the statistic. Declaring a name again replaces the earlier one.

    Args:
        rows: What the function returns. For 'case', a dict of numbers; formulas get them as `Columns`. For 'object',
            a dict of arrays with an entry for each object; formulas get `ObjectColumns`. For 'pooled', a 2D array
            whose rows are a whole number as the key, then amounts, as in a histogram. Only its sum over the cases
            is kept. Formulas get a list of such arrays, and return a value for each.
        methods: A sentence for the report's methods paragraph, or a list of sentences. `{name}` stands for an entry of
            the protocol. A sentence may also be a function from the protocol to text.
        poolable: Whether sums over cases make sense, so that the metrics get a `_pooled` form. By default, only
            'object' and 'pooled' rows are poolable.
        uses_spacing: Whether the values depend on the spacing. If so, a spacing that cannot be trusted is an error.
        needs_scores: Whether the function reads `MaskPair.histogram`. If so, a prediction of labels is an error.
        batched: Whether the function is called once for a whole batch, as `function(batch, metrics)`.
            `MaskPair.of_batch(batch)` gives the masks. `metrics` are the chosen metrics of this statistic, and
            `metrics[0].may_read(column)` follows the first one's `needs`. For 'case' rows, return arrays of the shape
            `(cases, classes)`, with 0 where both masks are empty. For 'object' rows, add the columns `case` and
            `class`, which hold indices. For 'pooled' rows, return for each case a dict from class names to rows.
        in_threads: Whether several threads may call the function at once, each with another `MaskPair`.
        lists_objects: Whether `Report.objects` shows the 'object' rows. Five columns are then needed. `status` is 0
            for a found object, 1 for a missed one and 2 for a false one. `status` and `iou` have the shape
            `(objects, 1)`. `centre` has three indices for each object. `volume` is in mm³, and `log_odds` may be NaN.
        prepare: A function from the statistic's columns to new `Columns` by case and class, which the formulas then
            get. For example, it adds up objects in a way that all formulas share.
        is_miss: For a statistic that can be undefined where the masks share no voxel. `is_miss(counts, protocol)`
            gets the columns of `"counts"`, and says by case and class where the metrics take `one_empty`.
        is_absent: A function from what the formulas get to booleans by case and class. It says where `both_empty`
            applies. By default, that is where both masks are empty.
        unread_options: `unread_options(metric, protocol)` names the options that do not change that metric's values.
            `compare` lets these options differ, and a user who sets an option that no metric reads gets a warning.

    Example:
        >>> from scipy.ndimage import binary_dilation
        >>> from seg_lightning_metrics import evaluate, ratio
        >>> @statistic(methods="The reference was widened by {margin} voxels.", poolable=True)
        ... def nearby(pair, *, margin=1):
        ...     widened = binary_dilation(pair.reference, iterations=margin)
        ...     return {"near": (pair.pred & widened).sum(), "predicted": pair.pred.sum()}
        >>> @metric(nearby)
        ... def near_precision(nearby):
        ...     return ratio(nearby.near, nearby.predicted, 0.0)
        >>> options = {"metrics": ["near_precision"], "statistic_options": {"margin": 2}}
        >>> report = evaluate([[[1, 1, 1, 1]]], [[[1, 0, 0, 0]]], **options)
        >>> report.scalars["near_precision/1"], report.protocol["margin"]
        (0.75, 2)
    """
    if rows not in ("case", "object", "pooled"):
        raise InputError(f"rows={rows!r} is not valid. Choose 'case', 'object' or 'pooled'.")
    if (lists_objects and rows != "object") or ((prepare or is_absent) and rows == "pooled"):
        raise InputError("`lists_objects` needs 'object' rows. `prepare` and `is_absent` need 'case' or 'object' rows.")

    def declare(function: Function) -> Function:
        declared = Statistic(
            name=function.__name__,
            function=function,
            options=_options_of(function),
            built_in=_is_built_in(function),
            rows=rows,
            methods=_sentences(methods),
            poolable=rows != "case" if poolable is None else poolable,
            uses_spacing=uses_spacing,
            needs_scores=needs_scores,
            batched=batched,
            in_threads=in_threads,
            lists_objects=lists_objects,
            prepare=prepare,
            is_miss=is_miss,
            is_absent=is_absent,
            unread_options=unread_options,
        )
        _register(declared)
        return function

    return declare


def _register(declared: Statistic) -> None:
    earlier = STATISTICS.get(declared.name)
    if earlier and earlier.built_in and not declared.built_in:
        raise InputError(f"{declared.name!r} is one of the package's statistics. Give yours another name.")
    STATISTICS[declared.name] = declared
    for name, reader in METRICS.items():
        if reader.statistic is earlier:
            METRICS[name] = replace(reader, statistic=declared, options=(*declared.options, *reader.formula_options))
    _clear_caches()


def metric[FormulaT: Formula](
    statistic: str | Callable[..., object],
    *names: str,
    better: Literal[-1, 0, 1] = 1,
    unit: MetricUnit = "",
    value_range: Range = ANY_NUMBER,
    long_name: str = "",
    perfect: float | Literal["auto"] | None = "auto",
    one_empty: float | Literal["missing"] | None = None,
    overall: bool = False,
    pooled: bool = False,
    uses_spacing: bool = False,
    needs: Sequence[str] | None = None,
    percentile: float | None = None,
    methods: Sentence | list[Sentence] = "",
) -> Callable[[FormulaT], FormulaT]:
    """Declare a formula as a metric, which every entry point then takes by name in `metrics`.

    The formula gets a statistic's `Columns`, and returns an array of the shape `(cases, classes)`. Its keyword-only
    parameters are options, as for `statistic`. The first line of its docstring describes the metric in reports.

    | Statistic | Columns |
    |---|---|
    | `"counts"` | `tp`, `predicted`, `reference`, `voxels`, `voxel_volume` |
    | `"distances"` | `weight`, `sum`, `within` and `percentile(p)`, each with a last axis for the two directions |
    | `"lesions"` | `found`, `missed`, `false`, `dice`, `hd95`; the last two are sums over lesions |

    Args:
        statistic: One of the names above, or a function that is declared with `statistic`.
        *names: The metric's names, in lower case. By default, the function's name.
        better: 1 if higher is better, -1 if lower is, and 0 if neither.
        unit: 'distance' for mm, 'volume' for mm³ (reports show mL), 'count' for whole numbers, or none.
        value_range: The metric's lowest and highest possible value, such as `(0, 1)` or `(0, math.inf)`. The
            interval of a mean is cut to this range.
        long_name: The metric's name in the methods paragraph, such as 'the false discovery rate'.
        perfect: The value under `both_empty="perfect"`. 'auto' is 0 for a distance or where lower is better, else 1.
            With None, the formula holds where both masks are empty too.
        one_empty: The value for a miss or a spurious class, where only one mask is empty: a number, 'missing' for
            the missing distance, or None for the formula. If the statistic declares `is_miss`, as `"distances"` does,
            None stands for 'missing' if the unit is a distance, and else for NaN.
        overall: Whether the formula returns `(cases, 1)`, one value for all classes together.
        pooled: Whether the metric has only one value for all cases together. The formula then gets sums over the
            cases, as the formula of a `_pooled` metric does.
        uses_spacing: Whether the formula depends on the spacing, although the metric has no unit of length or volume.
        needs: Which of the columns `sum`, `within` and `hd95` the formula reads. They cost time, and by default all
            are computed. To read one that is not named here is an error. Two more names may be given: `confusion`
            adds the confusion matrix to the report, and `log_odds`, the confidence of listed objects, makes a
            prediction of labels an error.
        percentile: The percentile of the distances that the formula reads, from 0 to 100.
        methods: A sentence for the report's methods paragraph, as for `statistic`, or a list of them.

    Example:
        >>> from seg_lightning_metrics import evaluate, ratio
        >>> @metric("counts", better=-1, value_range=(0, 1), long_name="the false discovery rate")
        ... def false_discovery_rate(counts):
        ...     return ratio(counts.predicted - counts.tp, counts.predicted, 1.0)
        >>> report = evaluate([[[1, 1, 1, 1]]], [[[0, 1, 1, 1]]], metrics=["false_discovery_rate_pooled"])
        >>> report.scalars["false_discovery_rate_pooled/1"]
        0.25
    """
    source = _find_statistic(statistic)
    if better not in (-1, 0, 1) or unit not in ("", "distance", "volume", "count"):
        raise InputError("Give `better` as 1, -1 or 0, and `unit` as 'distance', 'volume', 'count' or ''.")
    lowest, highest = _checked_range(value_range)
    if percentile is not None and not 0 < percentile <= 100:
        raise InputError(f"percentile={percentile} is not valid. Give a number above 0 and at most 100.")
    if pooled and not source.poolable:
        raise InputError(f"A pooled metric needs sums over cases. Declare {source.name!r} with poolable=True.")
    if perfect == "auto":
        perfect = 0.0 if better == -1 or unit == "distance" else 1.0
    if one_empty is None and source.is_miss:
        one_empty = "missing" if unit == "distance" else float("nan")

    def declare(formula: FormulaT) -> FormulaT:
        built_in = _is_built_in(formula)
        formula_options = _options_of(formula)
        for name in names or [formula.__name__]:
            if not built_in:
                _check_name(name)
            METRICS[name] = Metric(
                name=name,
                long_name=long_name,
                description=(inspect.getdoc(formula) or "").partition("\n")[0],
                better=better,
                unit=unit,
                value_range=(lowest, highest),
                overall=overall,
                pooled=pooled,
                options=(*source.options, *formula_options),
                built_in=built_in,
                statistic=source,
                formula=formula,
                formula_options=formula_options,
                formula_uses_spacing=uses_spacing,
                perfect=perfect,
                one_empty=one_empty,
                needs=None if needs is None else tuple(needs),
                percentile=percentile,
                methods=_sentences(methods),
            )
        _clear_caches()
        return formula

    return declare


def find_metric(name: str) -> Metric:
    """A declared metric, or one that follows from a declaration, such as `hd95`, `f2` or `dice_pooled`."""
    if name.endswith("_pooled") and not name.endswith("_pooled_pooled"):
        by_case = find_metric(name.removesuffix("_pooled"))
        if by_case.pooled:
            raise InputError(f"{by_case.name!r} is already taken over all cases together. Use {by_case.name!r}.")
        if not by_case.statistic.poolable or by_case.unit == "volume":
            raise InputError(
                f"{by_case.name!r} has no pooled form, because its statistic is not a sum over cases. "
                f"Use {by_case.name!r}."
            )
        return replace(by_case, name=name, pooled=True)
    numbered = _NUMBERED.fullmatch("hd100" if name == "hd" else name)
    if numbered:
        return _numbered_metric(name, numbered[1], float(numbered[2]))
    if name in _OTHER_NAMES and name not in METRICS:
        raise InputError(f"There is no metric {name!r}. Did you mean {_OTHER_NAMES[name]!r}?")
    if name not in METRICS or name in _FAMILIES.values():
        raise InputError(f"There is no metric {name!r}. {suggestion(name, ['hd', 'hd95', 'f1', *METRICS])}")
    return METRICS[name]


def as_loaded(saved: MetricInfo) -> MetricInfo:
    """A saved metric, with its formula if it is built in. A user may have changed their formula since saving."""
    try:
        declared = find_metric(saved.name)
    except InputError:  # the metric is a user's, or is from a later release
        return saved
    return declared if saved.built_in and declared.built_in else saved


def _options_of(function: Callable[..., object]) -> dict[str, object]:
    """The keyword-only parameters, with their defaults."""
    parameters = inspect.signature(function).parameters.values()
    options = {one.name: one.default for one in parameters if one.kind is one.KEYWORD_ONLY}
    for name, default in options.items():
        has_default = default is not inspect.Parameter.empty
        if name in _RESERVED_OPTIONS or (name in OPTIONS and (has_default or OPTIONS[name].protocol == "never")):
            raise InputError(f"The name of {function.__name__}'s option {name!r} is taken by the package. Rename it.")
        if name not in OPTIONS and not has_default:
            raise InputError(f"{function.__name__}'s option {name!r} has no default. Give it one.")
    return options


def _sentences(given: Sentence | list[Sentence]) -> tuple[Sentence, ...]:
    return tuple(given) if isinstance(given, list) else (given,)


def _numbered_metric(name: str, prefix: str, number: float) -> Metric:
    if not 0 < number <= _LARGEST_NUMBER:
        raise InputError(f"The number in the metric {name!r} must be above 0 and at most {_LARGEST_NUMBER}.")
    family = METRICS[_FAMILIES[prefix]]
    percentile = number if family.percentile else None
    long_name = family.long_name.format(number=f"{number:g}", ordinal=_ordinal(f"{number:g}"))
    if percentile == 100:
        long_name = "the Hausdorff distance"
    formula = partial(family.formula, number)
    return replace(family, name=name, long_name=long_name, formula=formula, percentile=percentile)


def _ordinal(number: str) -> str:
    is_teen = number[-2:-1] == "1"
    endings = {} if is_teen else {"1": "st", "2": "nd", "3": "rd"}
    return number + endings.get(number[-1], "th")


def _checked_range(given: Range) -> Range:
    limits = np.asarray(given)
    if limits.shape != (2,) or limits.dtype.kind not in "iuf" or not limits[0] < limits[1]:
        raise InputError(f"value_range={given!r} is not valid. Give the lowest and the highest value, such as (0, 1).")
    return float(limits[0]), float(limits[1])


def _find_statistic(given: str | Callable[..., object]) -> Statistic:
    name = given if isinstance(given, str) else given.__name__
    if name not in STATISTICS:
        raise InputError(
            f"There is no statistic {name!r}. Declare it with @statistic(). {suggestion(name, STATISTICS)}"
        )
    return STATISTICS[name]


def _check_name(name: str) -> None:
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name) or name.endswith("_pooled"):
        raise InputError(f"{name!r} cannot name a metric. Use lower-case letters, digits and _, without '_pooled'.")
    taken = name in METRICS and METRICS[name].built_in
    if taken or name in ("hd", "case", "cases", "class") or _NUMBERED.fullmatch(name):
        raise InputError(f"The name {name!r} is taken by the package. Give your metric another name.")


def _is_built_in(function: Callable[..., object]) -> bool:
    """The examples in this folder's docstrings have no file, and so count as a user's."""
    module = function.__module__ or ""
    return module.startswith(f"{__package__}.") and function.__code__.co_filename.endswith(".py")


def _clear_caches() -> None:
    for clear in ON_CHANGE:
        clear()
