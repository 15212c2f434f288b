"""A TensorBoard run for each class. TensorBoard gives a colour and a name to a run, never to a tag."""

from __future__ import annotations

import io
import re
import time
from collections import defaultdict
from collections.abc import Mapping

from fsspec.implementations.local import LocalFileSystem

from ..file_systems import locate
from .log_folder import shortened

FOLDER = "by_class"  # in the log folder. It also starts each tag
_NOT_IN_A_FILE_NAME = re.compile(r'[<>:"/\\|?*%\x00-\x1f]|^\.|[. ]$')
_LONGEST_NAME = 60  # characters, of up to 4 bytes


def write_class_charts(log_dir: str, scalars: Mapping[str, float], step: int) -> None:
    """`val/dice/liver` becomes the tag `by_class/val/dice` of the run `by_class/liver`.

    A `SummaryWriter` for each class would hold a thread and an open file, so the events are appended here.
    """
    system, root = locate(log_dir)
    can_append = isinstance(system, LocalFileSystem)
    for name, own in _by_class(scalars).items():
        folder = f"{root}/{FOLDER}/{_folder_name(name)}"
        system.makedirs(folder, exist_ok=True)
        ending = "classes" if can_append else time.time_ns()
        with system.open(f"{folder}/events.out.tfevents.{ending}", "ab" if can_append else "wb") as file:
            file.write(_record(own, step))


def _by_class(scalars: Mapping[str, float]) -> dict[str, dict[str, float]]:
    """A key is a class's if there is a mean beside it. The mean gets a run too."""
    by_class: dict[str, dict[str, float]] = defaultdict(dict)
    for key, value in scalars.items():
        chart, _, name = key.rpartition("/")
        if f"{chart}/mean" in scalars:
            by_class[name][f"{FOLDER}/{chart}"] = value
    return by_class


def _folder_name(name: str) -> str:
    return shortened(_NOT_IN_A_FILE_NAME.sub(lambda found: f"%{ord(found[0]):02X}", name), _LONGEST_NAME)


def _record(scalars: Mapping[str, float], step: int) -> bytes:
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    event = Event(wall_time=time.time(), step=step)
    for tag, value in scalars.items():
        event.summary.value.add(tag=tag, simple_value=value)
    record = io.BytesIO()
    RecordWriter(record).write(event.SerializeToString())
    return record.getvalue()
