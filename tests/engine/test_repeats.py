"""The padding of a real DistributedSampler is found by content alone, for any number of cases and processes."""

from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DistributedSampler

from seg_lightning_metrics.engine.fingerprints import Fingerprint
from seg_lightning_metrics.engine.repeats import ProcessCases, UnnamedCases, repeats_between


def repeats_of(shards, fingerprint):
    processes = []
    for shard in shards:
        unnamed = UnnamedCases()
        unnamed.add([fingerprint(case) for case in shard])
        processes.append(ProcessCases(len(shard), [], unnamed, frozenset()))
    return repeats_between(processes)


@settings(max_examples=300)
@given(
    items=st.integers(1, 200),
    parts=st.integers(1, 64),
    copies=st.integers(1, 2),
    crops=st.integers(1, 3),
    shuffle=st.booleans(),
)
def test_each_case_is_kept_once(items, parts, copies, crops, shuffle):
    samplers = [DistributedSampler(range(items), parts, rank // copies, shuffle) for rank in range(parts * copies)]
    shards = [[(item, crop) for item in sampler for crop in range(crops)] for sampler in samplers]
    repeats = repeats_of(shards, lambda case: Fingerprint(hash(case), 0, b"", 1, 1))
    kept = [
        case
        for shard, rows in zip(shards, repeats.rows, strict=True)
        for row, case in enumerate(shard)
        if row not in rows
    ]
    assert sorted(kept) == [(item, crop) for item in range(items) for crop in range(crops)]
    assert repeats.note == ""


def test_empty_label_maps_are_counted_with_a_note():
    repeats = repeats_of([[0, 2], [1, 0]], lambda case: Fingerprint(case, case, b"", case, case))
    assert repeats.rows == [set(), set()]
    assert "Pass `case_id`" in repeats.note
