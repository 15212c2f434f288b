"""The scalars of every validation run of a `fit`. Checkpoints keep them, as plain lists."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from typing import NotRequired, TypedDict

STATE_VERSION = 2  # version 1 has only the history


class LoaderHistory(TypedDict):
    epochs: list[float]  # when each run took place
    scalars: dict[str, list[float]]
    axis: NotRequired[str]  # "step" if `epochs` holds steps, because the length of an epoch is unknown


History = dict[str, LoaderHistory]  # by the prefix of the keys, such as "val"


def append(history: History, prefix: str, scalars: Mapping[str, float], epochs_done: float | None, step: int) -> None:
    """A key that a run lacks has NaN for that run."""
    own = history.setdefault(prefix, {"epochs": [], "scalars": {}})
    position = float(step) if epochs_done is None else epochs_done
    if own["epochs"][-1:] == [position]:  # after resuming, Lightning may repeat the run that made the checkpoint
        for values in (own["epochs"], *own["scalars"].values()):
            values.pop()
    runs = len(own["epochs"])
    for key in dict.fromkeys([*own["scalars"], *scalars]):
        own["scalars"].setdefault(key, [math.nan] * runs).append(scalars.get(key, math.nan))
    own["epochs"].append(position)
    if epochs_done is None:
        own["axis"] = "step"


def count_runs(history: History) -> int:
    return max((len(own["epochs"]) for own in history.values()), default=0)


def likeliest(candidates: Collection[History], prefix: str, metrics: Collection[str]) -> History | None:
    """Among the histories in a checkpoint, the one of a callback whose options have changed since.

    Two callbacks differ in the prefix of their keys or in their metrics, so those tell.
    """

    def likeness(history: History) -> tuple[bool, int]:
        keys = {key.partition("/")[0] for own in history.values() for key in own["scalars"]}
        return prefix in history, len(keys.intersection(metrics))

    fitting = [one for one in candidates if one and all(f"{key}/".startswith(f"{prefix}/") for key in one)]
    return max(fitting, key=likeness, default=None)
