"""A picture in words."""

from __future__ import annotations

from ...engine.worst_cases.picture import Picture
from ..text.words import counted
from .drawing import position_of


def picture_caption(picture: Picture, unit: str) -> str:
    """What the picture shows, in sentences. Names are as the user gave them, so a page must escape it."""
    sentences = [f"Class {picture.class_name} in case {picture.case}: {verdict(picture, unit)}."]
    if picture.predicted and picture.reference and picture.wrong_voxels:
        missed = picture.reference - picture.tp
        extra = picture.predicted - picture.tp
        sentences.append(f"Voxels missed (blue): {missed:,}; extra (orange): {extra:,}.")
    if picture.voxel is not None:
        sentences.append(f"The ring marks {_place(picture, unit)}, at {position_of(picture)}.")
    return " ".join([*sentences, picture.note]).strip()


def verdict(picture: Picture, unit: str) -> str:
    if not picture.predicted:
        return f"missed ({counted(picture.reference, 'voxel')})"
    if not picture.reference:
        return f"spurious ({counted(picture.predicted, 'voxel')})"
    distance = "" if picture.distance is None else f", {picture.distance_name} {_length(picture.distance)} {unit}"
    return f"Dice {picture.dice:.3f}{distance}"


def _place(picture: Picture, unit: str) -> str:
    if picture.to_surface is not None:
        return f"a point {_length(picture.to_surface)} {unit} from the other mask's surface"
    return "the main error" if picture.wrong_voxels else "the structure"


def _length(value: float) -> str:
    return f"{value:.1f}" if value >= 1 else f"{value:.2g}"
