"""Records can be cut, joined and serialised in any way without a change in the results."""

import pickle

import brute
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from seg_lightning_metrics import Report, evaluate
from seg_lightning_metrics.engine.collector import Gathered
from seg_lightning_metrics.engine.evaluator import Evaluator
from seg_lightning_metrics.engine.finishing import finish
from seg_lightning_metrics.engine.records import Records
from seg_lightning_metrics.inputs.array_batch import ArrayBatch
from seg_lightning_metrics.options import Settings

TARGET = np.stack([brute.blobs(seed, (7, 11), 4) * (seed % 3 > 0) for seed in range(6)])
LOGITS = brute.noisy_logits(0, TARGET, 4, signal=3)
LABELS = np.where(np.roll(TARGET, 1) == 1, 0, np.roll(TARGET, 1))
SPACINGS = np.random.default_rng(0).uniform(0.5, 2, (6, 2))


@given(chosen=st.lists(st.integers(0, 5), min_size=1, unique=True), cut=st.integers(1, 5), scores=st.booleans())
def test_take_concat_and_pickling_agree_with_scoring_those_cases(chosen, cut, scores):
    pred = LOGITS if scores else LABELS
    metrics = "dice hd95 lesion_f1 iou_pooled pixel_accuracy" + " auc ap_pooled" * scores
    settings = Settings.of({"metrics": metrics})
    evaluator = Evaluator(settings)
    parts = []
    for rows in (slice(cut), slice(cut, 6)):
        arrays = ArrayBatch.of_arguments(
            pred[rows], TARGET[rows], SPACINGS[rows], None, settings, first_case=rows.start or 0
        )
        (scored,) = evaluator.score_arrays(arrays)
        parts.append(pickle.loads(pickle.dumps(scored.records)))
    records = Records.concat(parts).take(chosen).summed()
    found = Report(finish(Gathered(records, scored.format), evaluator.plan, settings, 0))

    rows = sorted(chosen)
    classes = {name: int(name) for name in found.classes}
    expected = evaluate(pred[rows], TARGET[rows], spacing=SPACINGS[rows], metrics=metrics, classes={"0": 0} | classes)
    brute.assert_same_report(found, expected)
    assert np.array_equal(found.confusion, expected.confusion)


def test_a_repeat_is_found_between_back_ends(backend):
    """A process whose GPU cannot run the kernels uses those of the CPU."""
    evaluator = Evaluator(Settings.of({"metrics": "dice"}))
    for name in ("cpu", backend):
        other = Evaluator(Settings.of({"metrics": "dice", "backend": name}))
        evaluator.add(
            other.score_arrays(ArrayBatch.of_arguments(LOGITS[1:3], TARGET[1:3], None, ["a", "b"], other.settings))
        )
    assert evaluator.results().cases == ["a", "b"]
