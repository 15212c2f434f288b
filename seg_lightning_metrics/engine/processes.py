"""What ranks tell each other, so that each case counts once and every rank sees every error."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any, NamedTuple, TypeVar

from ..errors import InputError
from ..inputs.prediction_format import Reading

Value = TypeVar("Value")


class Ranks(NamedTuple):
    """This process among those that score together."""

    rank: int = 0
    size: int = 1
    group: Any = None

    @classmethod
    def current(cls, group: Any = None) -> Ranks:
        import torch.distributed as dist

        if not (dist.is_available() and dist.is_initialized()):
            return cls()
        return cls(dist.get_rank(group), dist.get_world_size(group), group)

    def gather(self, value: Value) -> list[Value]:
        import torch
        import torch.distributed as dist

        values: list[Any] = [None] * self.size
        with torch.inference_mode(False):  # gloo's threads cannot write to inference tensors
            dist.all_gather_object(values, value, self.group)
        return values

    def share(self, work: Callable[[], Value]) -> list[Value]:
        """Every rank's result of `work`. If it fails on one rank, it fails on all with that message."""
        if self.size == 1:
            return [work()]
        value, fault = None, None
        try:
            value = work()
        except Exception as error:
            fault = error
        bad_input = isinstance(fault, InputError)
        outcomes = self.gather((value, fault and (str(fault) if bad_input else repr(fault)), bad_input))
        for rank, (_, message, bad_input) in enumerate(outcomes):
            if message:
                raise (InputError if bad_input else RuntimeError)(f"On rank {rank}: {message}") from fault
        return [value for value, _, _ in outcomes]  # type: ignore[misc]

    def agree(self, reading: Reading, seen: Mapping[Any, Sighting], pooled: set[Any]) -> tuple[Reading, set[Any]]:
        """The reading of all ranks, and the keys that this one must leave out because another's copy counts."""
        if self.size == 1:
            return reading, set()
        own = {key: sighting._replace(pooled=key in pooled) for key, sighting in seen.items()}
        readings, everyone = zip(*self.gather((reading, own)), strict=True)
        owners: dict[Any, int] = {}
        for rank, sightings in enumerate(everyone):
            for key, sighting in sightings.items():
                owner = everyone[owners.setdefault(key, rank)][key]
                require_same(key, owner.fingerprint, sighting.fingerprint)
                if (not sighting.pooled, sighting.order) < (not owner.pooled, owner.order):
                    owners[key] = rank
        return reduce(Reading.merge, readings), {key for key in seen if owners[key] != self.rank}


ALONE = Ranks()


class Sighting(NamedTuple):
    """A case with a key, as one rank saw it."""

    pooled: bool  # it can no longer be taken out
    order: int
    fingerprint: Any


def require_same(key: Any, first: Any, second: Any) -> None:
    if first != second:
        raise InputError(
            f"Two cases with different references have the id {key!r}. Give each case, crop or slice an id of its own."
        )
