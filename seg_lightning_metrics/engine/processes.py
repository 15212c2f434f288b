"""The processes that score together, and how they tell each other their results and errors."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, cast

from ..errors import InputError

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup


class _Outcome[Value](NamedTuple):
    value: Value | None = None
    error: str | None = None
    is_input_error: bool = False


class Processes(NamedTuple):
    """This process's place among the processes. Every process must make the same calls."""

    rank: int = 0
    size: int = 1
    group: ProcessGroup | None = None

    @classmethod
    def current(cls, group: ProcessGroup | None = None) -> Processes:
        """The processes of torch.distributed, or this process alone."""
        import torch.distributed as dist

        if not (dist.is_available() and dist.is_initialized()):
            return cls()
        return cls(dist.get_rank(group), dist.get_world_size(group), group)

    def gather[Value](self, value: Value) -> list[Value]:
        """Every process's value, by rank."""
        import torch
        import torch.distributed as dist

        values = [value] * self.size
        with torch.inference_mode(False):  # gloo's threads cannot write to inference tensors
            dist.all_gather_object(values, value, self.group)
        return values

    def gather_results[Value](self, work: Callable[[], Value]) -> list[Value]:
        """Every process's result of `work`. If it fails in one process, it fails in all with that message."""
        if self.size == 1:
            return [work()]
        failure = None
        try:
            own = _Outcome(work())
        except Exception as error:
            failure = error
            is_input_error = isinstance(error, InputError)
            own = _Outcome(None, str(error) if is_input_error else repr(error), is_input_error)
        outcomes = self.gather(own)
        for rank, outcome in enumerate(outcomes):
            if outcome.error is not None:
                kind = InputError if outcome.is_input_error else RuntimeError
                raise kind(f"On rank {rank}: {outcome.error}") from failure
        return [cast(Value, outcome.value) for outcome in outcomes]


ALONE = Processes()


def close_group() -> None:
    """End torch.distributed. gloo's threads can abort a process that exits with its group open."""
    import torch.distributed as dist

    # torch can deadlock if one of gloo's threads is the last to hold a finished gather. The barrier keeps a
    # reference to each earlier gather that a thread still has, and we keep the barrier until the group is gone.
    barrier = dist.barrier(async_op=True)
    barrier.wait()
    dist.destroy_process_group()
