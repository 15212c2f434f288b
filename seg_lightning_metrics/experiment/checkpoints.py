"""Finds `--ckpt_path best` and `last`. Lightning knows these checkpoints only in the process that trained."""

from __future__ import annotations

from pathlib import Path, PureWindowsPath

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import ModelCheckpoint

from ..errors import InputError, listed


def find_checkpoint(which: str, trainer: Trainer) -> str:
    """The best or the last checkpoint of the one training that has checkpoints where this Trainer would put them."""
    pattern = _folder_pattern(trainer)
    folders = sorted(pattern.parents[1].glob("*/checkpoints")) if pattern.parent.name == "*" else [pattern]
    folders = [folder for folder in folders if any(folder.rglob("*.ckpt"))]
    if not folders:
        raise InputError(f"--ckpt_path {which} finds no checkpoint in {pattern}. Give the path of a .ckpt file.")
    found = [_best_in(folder) if which == "best" else _last_in(folder) for folder in folders]
    if len(found) > 1:
        raise InputError(f"Several runs have a {which} checkpoint: {listed(found)}. Give one of them as --ckpt_path.")
    return str(found[0])


def _folder_pattern(trainer: Trainer) -> Path:
    """The folder that `ModelCheckpoint` would choose, with `*` in place of a version that does not exist yet."""
    callback = trainer.checkpoint_callback
    if isinstance(callback, ModelCheckpoint) and callback.dirpath:
        return Path(callback.dirpath)
    logger = trainer.logger
    if logger is None:
        return Path(trainer.default_root_dir, "checkpoints")
    runs = Path(logger.save_dir or trainer.default_root_dir, str(logger.name))
    version = logger.version if isinstance(logger.version, str) else f"version_{logger.version}"
    own = runs / version / "checkpoints"
    return own if own.is_dir() else runs / "*" / "checkpoints"


def _last_in(folder: Path) -> Path:
    return max(folder.rglob("*.ckpt"), key=lambda path: path.stat().st_mtime)


def _best_in(folder: Path) -> Path:
    """The last checkpoint records the path of the best. Only its name is used, because the folder may have moved."""
    last = _last_in(folder)
    states = torch.load(last, map_location="cpu", weights_only=True).get("callbacks", {}).values()
    recorded = [state["best_model_path"] for state in states if state.get("best_model_path") and state.get("monitor")]
    if not recorded and len(list(folder.rglob("*.ckpt"))) == 1:
        return last
    names = {PureWindowsPath(path).name for path in recorded}  # this class splits at both kinds of slash
    candidates = [path for path in folder.rglob("*.ckpt") if path.name in names]
    if len(candidates) != 1:
        raise InputError(f"The checkpoints in {folder} do not tell which one is the best. Give the path of one.")
    return candidates[0]
