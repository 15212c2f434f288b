"""The handler in a real Ignite engine."""

import pytest
import scenes
from ignite.engine import Engine
from torch.utils.data import DataLoader, default_collate

from seg_lightning_metrics import InputError, SegmentationHandler

CASES = scenes.cases()
EXPECTED = scenes.expected(CASES).scalars


def run(step=scenes.image_of, **handlers):
    engine = Engine(lambda engine, batch: step(batch))
    for name, handler in handlers.items():
        handler.attach(engine, name)
    return engine.run(DataLoader(CASES, batch_size=2)).metrics


def test_two_handlers_keep_their_keys_apart():
    merged = {"liver": [1, 2]}
    metrics = run(
        by_label=SegmentationHandler(classes=scenes.CLASSES, metrics="dice hd95"),
        merged=SegmentationHandler(classes=merged, metrics="dice"),
    )
    assert metrics["by_label/dice/liver"] == EXPECTED["dice/liver"]
    assert (
        metrics["merged/dice/liver"]
        == metrics["merged"]
        == scenes.expected(CASES, classes=merged).scalars["dice/liver"]
    )
    assert metrics["hd95/liver"] == EXPECTED["hd95/liver"]
    assert "dice/liver" not in metrics


def test_reset_update_and_compute_without_an_engine():
    handler = SegmentationHandler("hd95/mean")
    handler.update((CASES[0]["image"][None], CASES[0]["label"][None]))
    handler.reset()
    for items in (CASES[:2], CASES[2:]):
        batch = default_collate(items)
        handler.update((batch["image"], batch))
    assert handler.compute() == EXPECTED["hd95/mean"]


def test_the_engines_own_prediction_is_not_the_reference():
    def step(batch):
        return {"pred": batch["image"], "label": batch["image"].argmax(1).roll(1)}

    with pytest.raises(InputError, match="target_key='batch.label'"):
        run(step, dice=SegmentationHandler())
    assert run(step, dice=SegmentationHandler(target_key="batch.label"))["dice"] == EXPECTED["dice/mean"]
