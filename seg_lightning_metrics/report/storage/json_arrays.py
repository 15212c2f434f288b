"""Arrays in strict JSON: as readable lists, or compressed."""

from __future__ import annotations

import base64
import math
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from ...engine.records import object_array
from ...metrics import MetricInfo

Json: TypeAlias = Any  # what `json.loads` gives: only the reader of a format knows its shape


def to_lists(values: np.ndarray) -> Json:
    """JSON has neither NaN nor infinity, so they become null and text. NumPy reads both back."""
    if values.dtype.kind != "f" or np.isfinite(values).all():
        return values.tolist()
    plain = values.astype(object)
    plain[np.isnan(values)] = None
    plain[values == np.inf] = "inf"
    plain[values == -np.inf] = "-inf"
    return plain.tolist()


def metric_values(stored: Json, metric: MetricInfo, cases: int, classes: int) -> np.ndarray:
    """The reverse of `to_lists`, for the values of a metric."""
    shape = (1 if metric.pooled else cases, 1 if metric.overall else classes)
    values = np.array(stored, float).reshape(shape)
    return values.astype(np.int64) if metric.unit == "count" and (values == np.rint(values)).all() else values


def curve_tables(stored: Json) -> dict[str, pd.DataFrame]:
    return {kind: pd.DataFrame(columns) for kind, columns in stored.items()}


def compress(value: object) -> Json:
    """Plain data with every array in it compressed."""
    if isinstance(value, np.ndarray):
        if value.dtype.kind == "O":
            return {"dtype": "object", "values": value.tolist()}
        array = value.astype(value.dtype.newbyteorder("<"), copy=False)
        data = np.packbits(array) if array.dtype.kind == "b" else array
        packed = base64.b64encode(zlib.compress(data.tobytes(), 3)).decode()
        return {"dtype": array.dtype.str, "shape": array.shape, "zlib": packed}
    if isinstance(value, Mapping):
        return {key: compress(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [compress(item) for item in value]
    return value


def decompress(stored: Json) -> Json:
    if isinstance(stored, list):
        return [decompress(item) for item in stored]
    if not isinstance(stored, dict):
        return stored
    if not isinstance(stored.get("dtype"), str):  # a class of that name has a list here
        return {key: decompress(item) for key, item in stored.items()}
    if stored["dtype"] == "object":
        return object_array(stored["values"])
    return read_array(stored["zlib"], np.dtype(stored["dtype"]), stored["shape"])


def read_array(packed: str, dtype: np.dtype, shape: Sequence[int]) -> np.ndarray:
    """Booleans are stored as bits."""
    data = zlib.decompress(base64.b64decode(packed))
    if dtype.kind == "b":
        if len(data) != math.ceil(math.prod(shape) / 8):
            raise ValueError("an array does not have its stated size")
        return np.unpackbits(np.frombuffer(data, np.uint8), count=math.prod(shape)).view(bool).reshape(shape)
    return np.frombuffer(data, dtype).reshape(shape)
