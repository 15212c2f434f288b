"""Arrays in strict JSON: as readable lists, or compressed."""

from __future__ import annotations

import base64
import math
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ...engine.records import Records, object_array
from ...metrics import MetricInfo

type Json = Any  # what `json.loads` gives: only the reader of a format knows its shape


def to_lists(values: np.ndarray) -> Json:
    """JSON has neither NaN nor infinity, so they become null and text. NumPy reads both back."""
    if values.dtype.kind != "f" or np.isfinite(values).all():
        return values.tolist()
    plain = values.astype(object)
    plain[np.isnan(values)] = None
    plain[values == np.inf] = "inf"
    plain[values == -np.inf] = "-inf"
    return plain.tolist()


def read_values(stored: Json, metrics: Mapping[str, MetricInfo], records: Records) -> dict[str, np.ndarray]:
    """The reverse of `to_lists`, for the values of each metric."""
    by_metric = {}
    for name, metric in metrics.items():
        shape = (1 if metric.pooled else len(records.ids), 1 if metric.overall else len(records.classes.names))
        values = decompress(stored[name]) if isinstance(stored[name], dict) else np.array(stored[name], float)
        if values.shape != shape and (values.size or records.ids):
            raise ValueError(f"{name} has {values.shape} values, but the cases and classes need {shape}")
        is_whole = metric.unit == "count" and (values == np.rint(values)).all()
        by_metric[name] = (values.astype(np.int64) if is_whole else values).reshape(shape)
    return by_metric


def read_protocol(stored: Json) -> Json:
    """JSON has no infinity, so an infinite `missing_distance` is saved as text."""
    return stored | {"missing_distance": math.inf} if stored["missing_distance"] == "inf" else stored


def curve_tables(stored: Json) -> dict[str, pd.DataFrame]:
    return {kind: pd.DataFrame(columns) for kind, columns in stored.items()}


def plain_value(value: object) -> Json:
    """An entry of the metadata in a form that JSON can hold. A missing entry is None, and a date becomes text."""
    if isinstance(value, list | tuple | np.ndarray):
        return [plain_value(item) for item in value]
    if pd.isna(value):
        return None
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    is_number = isinstance(value, int | float) and math.isfinite(value)
    return value if is_number else str(value)


def compress(value: object) -> Json:
    """Plain data with every array in it compressed."""
    if isinstance(value, np.ndarray):
        if value.dtype.kind == "O":
            return {"dtype": "object", "values": [plain_value(item) for item in value]}
        array = value.astype(value.dtype.newbyteorder("<"), copy=False)
        data = np.packbits(array) if array.dtype.kind == "b" else array
        # Not ISA-L: it is faster, but packs the same data differently from one process to the next.
        packed = base64.b64encode(zlib.compress(data.tobytes(), 1)).decode()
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
    """Booleans are stored as bits. No more than the stated size is unpacked, whatever the data holds."""
    count = math.prod(shape)
    size = math.ceil(count / 8) if dtype.kind == "b" else count * dtype.itemsize
    try:
        data = zlib.decompressobj().decompress(base64.b64decode(packed), max(size, 0) + 1)
    except zlib.error:
        raise ValueError("an array cannot be unpacked") from None
    if len(data) != size:
        raise ValueError("an array does not have its stated size")
    if dtype.kind == "b":
        return np.unpackbits(np.frombuffer(data, np.uint8), count=count).view(bool).reshape(shape)
    return np.frombuffer(data, dtype).reshape(shape)
