"""Find the prediction in a step's output, and a reference if the step returns one too."""

from __future__ import annotations

from ...errors import InputError, listed
from ...inputs.arrays import is_array, is_case_list, is_float
from .lookup import Keys, Part, Step, several_candidates
from .same_labels import follows_from_prediction, shares_memory

PRED_NAMES = ("pred", "preds", "prediction", "predictions", "logits", "y_pred", "y_hat")
TARGET_NAMES = ("label", "labels", "target", "targets", "mask", "masks", "seg", "segmentation", "gt", "y", "y_true")


def read_output(step: Step, keys: Keys) -> tuple[Part, list[Part]]:
    """The prediction, and the parts of the output that may be the reference."""
    if step.other_output is None:
        return _read_own_output(step, keys)
    other = step._replace(output=Part(step.other_output.value, step.output.path))
    if keys.pred_key is None and other.output.named_images(["out"]):  # as in torchvision's networks
        keys = keys._replace(pred_key="output.out")
    pred, references = _read_own_output(other, keys)
    returned = step.output.named_images(TARGET_NAMES) if step.output.has_names else []
    return pred, references or returned


def prediction_source(step: Step, pred: Part) -> str:
    if step.other_output is None or pred.path[0] == "batch":
        return pred.source
    return step.other_output.source + pred.source.removeprefix("output")


def _read_own_output(step: Step, keys: Keys) -> tuple[Part, list[Part]]:
    output = step.output
    pred = None if keys.pred_key is None else step.find(keys.pred_key, "pred_key")
    references: list[Part] = []
    if output.has_names:
        pred = pred or _named_prediction(output)
        references = [part for part in output.named_images(TARGET_NAMES) if pred is None or part.path != pred.path]
    elif pred is None and isinstance(output.value, tuple):
        pred, references = _split_tuple(output)
    elif pred is None:
        pred = output
    if pred is None or not pred.holds_images:
        raise _no_prediction(step)
    return pred, references


def _no_prediction(step: Step) -> InputError:
    naming = f"A prediction under another name than {listed(PRED_NAMES)} needs `pred_key`."
    if step.other_output:
        return InputError(f"{step.other_output.source} holds no prediction: it is {step.output}. {naming}")
    remedies = ['End it with `return logits`, or `return {"loss": loss, "pred": logits}`.', *step.other_remedies()]
    lines = "".join(f"  - {remedy}\n" for remedy in remedies)
    return InputError(f"{step.name} gives no prediction: it returns {step.output}. To give it one:\n{lines}{naming}")


def full_resolution(pred: Part, reference: Part, upsample: bool) -> Part:
    """Of a deep-supervision list, the level that has the reference's size. A list of cases stays as it is."""
    levels = pred.images
    target = reference.images
    if is_array(levels) and levels.ndim == 6:  # DynUNet stacks its levels while it trains
        return pred._replace(value=levels[:, 0])
    if not is_case_list(levels) or not is_array(target):
        return pred
    first = levels[0]
    all_like_the_batch = len(levels) == len(target) and all(level.shape == target.shape for level in levels)
    is_batched = first.ndim == target.ndim and len(first) == len(target) and not all_like_the_batch
    has_full_level = any(level.shape[2:] == target.shape[2:] for level in levels)
    is_surely_batched = is_batched and (has_full_level or (upsample and target.shape[1] == 1))
    if first.ndim <= target.ndim and not is_surely_batched:
        return pred
    parts = pred.value.parts if isinstance(pred.value, _Levels) else list(pred.children())
    size = max(tuple(level.shape[2:]) for level in levels) if upsample else tuple(target.shape[2 - first.ndim :])
    full = [part for part, level in zip(parts, levels, strict=True) if tuple(level.shape[2:]) == size]
    if len(full) != 1:
        raise InputError(
            f"The step gives {len(levels)} outputs, of which {len(full)} have the reference's size. Return one "
            f"prediction, or a tuple (prediction, reference), or choose one, as with pred_key={parts[0].key!r}."
        )
    return full[0]


class _Levels(list[object]):
    """The images among the entries of a tuple."""

    def __init__(self, parts: list[Part]) -> None:
        super().__init__(part.images for part in parts)
        self.parts = parts


def _named_prediction(output: Part) -> Part | None:
    """Logits beside the labels that they decide are one prediction, and the logits say more."""
    candidates = output.named_images(PRED_NAMES)
    if len(candidates) < 2:
        return candidates[0] if candidates else None
    best = next((part for part in candidates if part.name == "logits"), candidates[0])
    for other in candidates:
        if not shares_memory(best.images, other.images) and not follows_from_prediction(best.images, other.images):
            raise several_candidates("the prediction", "pred_key", candidates)
    return best


def _split_tuple(output: Part) -> tuple[Part | None, list[Part]]:
    images = [part for part in output.children() if part.holds_images]
    if len(images) == 2 and not _is_smaller_level(images[0].images, images[1].images):
        return images[0], images[1:]
    if len(images) < 2:
        return (images[0] if images else None), []
    return Part(_Levels(images), output.path), []


def _is_smaller_level(first: object, second: object) -> bool:
    if not (is_array(first) and is_array(second) and is_float(second)):
        return False
    return first.shape[:2] == second.shape[:2] and first.shape[1] > 1 and first.shape[2:] != second.shape[2:]
