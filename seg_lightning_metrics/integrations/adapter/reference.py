"""Choose the reference. A step's second tensor may be its prediction again, so that tensor is checked."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from ...errors import InputError, listed
from ...inputs.array_batch import count_cases
from ...inputs.arrays import Images
from ...inputs.space.image_metadata import read_metadata
from .lookup import Keys, Part, Step, several_candidates
from .prediction import PRED_NAMES, TARGET_NAMES
from .same_labels import (
    Likeness,
    Move,
    follows_from_prediction,
    join,
    likeness,
    looks_like_labels,
    shares_memory,
    tensors_of,
)

IMAGE_NAMES = ("image", "images", "img", "imgs", "x", "input", "inputs", "data", "pixel_values")
_MAY_BE_A_FIELD_OF_VIEW = ("mask", "masks")

Restore = Callable[[Part], Part]
Verdict = Literal["", "reference", "prediction"]  # what the step's second tensor is, once a batch has shown it


class Choice(NamedTuple):
    pred: Part
    reference: Part
    loaded: Part | None  # the batch's reference, which has the metadata
    move: Move = "none"  # how the step has moved its voxels
    rival: Choice | None = None  # the right choice instead, if the step's tensor turns out to be the reference


class Doubt(NamedTuple):
    """Whether a step's reference is its own prediction may show only after many batches, on any process."""

    verdict: Verdict = ""
    error: str = ""  # to be raised if no batch gives a verdict

    @staticmethod
    def verdict_of(doubts: Sequence[Doubt], must_decide: bool) -> Verdict:
        verdicts = {doubt.verdict for doubt in doubts if doubt.verdict}
        errors = [doubt.error for doubt in doubts if doubt.error]
        if errors and verdicts != {"reference"} and (verdicts or must_decide):
            raise InputError(errors[0])
        return verdicts.pop() if verdicts else ""


class ReferenceChooser:
    """Follows one epoch, because a step must treat the labels of all its batches alike."""

    def __init__(self, keys: Keys, verdict: Verdict = "") -> None:
        self.keys = keys
        self.doubt = Doubt(verdict)
        self._so_far = Likeness()

    def choose(self, step: Step, pred: Part, returned: list[Part], restore: Restore) -> Choice:
        """`returned` are the output's candidates. `restore` undoes a cast of the batch to half precision."""
        if self.keys.target_key is None:
            current = batch_candidates(step, pred)
            loaded = list(map(step.as_loaded, current))
            returned = returned or [
                now for now, then in zip(current, loaded, strict=True) if now.value is not then.value
            ]
        else:
            found = step.find_all(self.keys.target_key, "target_key")
            if len(found) == 1 and found[0].holds_images:
                return _as_told(step, pred, restore(found[0]), restore)
            returned = [part for part in found[:1] if part.holds_images]
            loaded = [step.as_loaded(part) for part in found[1:] if part.holds_images]
        returned = list(map(restore, returned))
        loaded = list(map(restore, loaded))
        if not returned and not loaded:
            raise InputError(
                f"No reference was found in the batch ({step.batch}). Name it {listed(TARGET_NAMES)}, "
                f"return (logits, target) from {step.name}, or set `target_key`."
            )
        if not returned:
            reference = _only_one(loaded)
            return Choice(pred, reference, reference)
        if not loaded:
            return self._without_batch_reference(step, pred, _only_one(returned))
        if self.keys.pred_key is None and not step.output.has_names and len(loaded) == 1:
            is_swapped = shares_memory(loaded[0].images, pred.images)
            if is_swapped and not shares_memory(pred.images, returned[0].images):
                return Choice(returned[0], loaded[0], loaded[0])
        return self._checked(pred, returned, loaded)

    def _checked(self, pred: Part, returned: list[Part], loaded: list[Part]) -> Choice:
        matches = []
        for candidate in returned if self.doubt.verdict != "prediction" else ():
            likenesses = ((original, _likeness_of(original, candidate, pred)) for original in loaded)
            matches += [(candidate, original, found) for original, found in likenesses if found][:1]
        if not matches:
            return self._batch_reference_instead(pred, returned, loaded)
        if len(matches) > 1:
            _only_one([candidate for candidate, _, _ in matches])
        candidate, original, found = matches[0]
        if candidate.name in _MAY_BE_A_FIELD_OF_VIEW and original.name in _MAY_BE_A_FIELD_OF_VIEW:
            _only_one(loaded)

        of_step = Choice(pred, candidate, original, found.move)
        is_open = not self.doubt.verdict
        if is_open and found.is_constant and follows_from_prediction(pred.images, candidate.images):
            # One label everywhere is what a collapsed network predicts, and what a step may make of any reference.
            return Choice(pred, original, original, rival=of_step)
        joined = join(self._so_far, found)
        if joined is None:
            raise _not_the_reference(candidate, [original])
        self._so_far = joined
        if is_open and found.merges_labels:
            is_shown = not found.is_constant and not follows_from_prediction(pred.images, candidate.images)
            self.doubt = Doubt("reference" if is_shown else "", str(_not_the_reference(candidate, [original])))
        return of_step

    def _batch_reference_instead(self, pred: Part, returned: list[Part], loaded: list[Part]) -> Choice:
        """The batch's reference is right only if the step's tensor is plainly its prediction, in every batch."""
        is_prediction = self.doubt.verdict == "prediction" or all(
            follows_from_prediction(pred.images, candidate.images) for candidate in returned
        )
        if self.doubt.verdict == "reference" or self._so_far.merges_labels or not is_prediction:
            raise _not_the_reference(returned[0], loaded)
        self.doubt = Doubt("prediction")
        reference = _only_one(loaded)
        return Choice(pred, reference, reference)

    def _without_batch_reference(self, step: Step, pred: Part, candidate: Part) -> Choice:
        """The batch may hold the reference under a name that is not known."""
        others = [part for part in _batch_images(step) if not shares_memory(part.images, pred.images)]
        for original in others:
            if shares_memory(original.images, candidate.images):
                return Choice(pred, candidate, original)
        for original in others:
            found = looks_like_labels(original.images) and likeness(original.images, candidate.images)
            if found and not found.merges_labels:
                return Choice(pred, candidate, original, found.move)
        if not self.doubt.verdict:
            error = (
                f"In every batch, {candidate.source} is exactly what the prediction decides, so it may not be the "
                f"reference. If it is, set target_key={candidate.key!r}. If not, set `target_key` to the batch's."
            )
            self.doubt = Doubt("" if follows_from_prediction(pred.images, candidate.images) else "reference", error)
        return Choice(pred, candidate, None)


def batch_candidates(step: Step, pred: Part | None = None) -> list[Part]:
    """The parts of the batch that may be the reference."""
    named = [part for place in step.named_places for part in place.named_images(TARGET_NAMES)]
    if named and not all(part.name in _MAY_BE_A_FIELD_OF_VIEW for part in named):
        return named
    in_tuple = [part for part in step.unnamed_parts[1:] if part.holds_images]
    first = (named or in_tuple)[:1]
    if not first:
        return []
    # A `mask`, or a place in a tuple, does not say what it marks. So other tensors of labels are candidates too.
    others = [
        part
        for part in _batch_images(step)
        if part.path != first[0].path
        and part.name not in (*IMAGE_NAMES, *PRED_NAMES, "0")
        and not (pred and shares_memory(part.images, pred.images))
        and _last_axes(part.images) == _last_axes(first[0].images)
        and looks_like_labels(part.images)
    ]
    return first + others if named or not others or looks_like_labels(first[0].images) else others


def _batch_images(step: Step) -> list[Part]:
    named = [part for place in step.named_places for part in place.children()]
    return [part for part in [*step.unnamed_parts, *named] if part.holds_images]


def _last_axes(images: Images) -> tuple[int, ...]:
    return tuple(images[0].shape[-2:])  # type: ignore[index,union-attr]


def _only_one(candidates: list[Part]) -> Part:
    """Candidates agree if they hold the same values."""
    for other in candidates[1:]:
        if likeness(candidates[0].images, other.images, may_move=False) != Likeness():
            raise several_candidates("the reference", "target_key", candidates)
    return candidates[0]


def _as_told(step: Step, pred: Part, reference: Part, restore: Restore) -> Choice:
    """`target_key` decides. The batch's reference may still have the metadata that the step's has lost."""
    in_batch = reference.path[0] == "batch"
    if in_batch and step.as_loaded(reference).value is reference.value:
        return Choice(pred, reference, reference)
    current = [reference] if in_batch else batch_candidates(step, pred)
    candidates = [restore(step.as_loaded(part)) for part in current]
    for original in candidates:
        if found := likeness(original.images, reference.images):
            return Choice(pred, reference, original, found.move)
    if not candidates:
        return Choice(pred, reference, None)
    same_size = _last_axes(candidates[0].images) == _last_axes(reference.images) and _same_depth(
        candidates[0], reference
    )
    return Choice(pred, reference, candidates[0], "none" if same_size else "resized")


def _same_depth(first: Part, second: Part) -> bool:
    """Only volumes with a channel axis show plainly which axis is depth."""
    one, other = (tensors_of(part.images)[0] for part in (first, second))
    return 5 not in (one.ndim, other.ndim) or one.shape[-3] == other.shape[-3]


def _likeness_of(original: Part, candidate: Part, pred: Part) -> Likeness | None:
    found = likeness(original.images, candidate.images)
    if found or _last_axes(original.images) == _last_axes(candidate.images):
        return found
    # MONAI's transforms can move a reference in any way, as Invertd does, but keep the name of its file.
    files = [_files(part) for part in (original, candidate, pred)]
    return Likeness("resized") if all(files[0]) and files[0] == files[1] != files[2] else None


def _files(part: Part) -> list[str | None]:
    metadata = read_metadata(part.value, count_cases(part.images))
    return [case.file for case in metadata] if metadata else [None]


def _not_the_reference(returned: Part, loaded: list[Part]) -> InputError:
    if any(part.path == returned.path for part in loaded):
        return InputError(
            f"The step replaces {returned.source} with a tensor that cannot be shown to be the same reference, and may "
            f"be a prediction. Store it under another name or, if it is the reference, set target_key={returned.key!r}."
        )
    sources = " or ".join(part.source for part in loaded)
    keys = " or ".join(f"target_key={part.key!r}" for part in loaded)
    return InputError(
        f"The step returns {returned.source}, which cannot be shown to be {sources} in another form, and may "
        f"be a prediction. Set {keys} to score against the batch's reference, or "
        f"target_key={returned.key!r} to score against the step's."
    )
