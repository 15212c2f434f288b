"""Gets the prediction of a step that does not return it: from a submodule, or from the user's function."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import torch

from ...errors import InputError, listed, suggestion
from ..adapter import Step
from ..adapter.lookup import OtherOutput

if TYPE_CHECKING:
    from pytorch_lightning import LightningModule
    from torch.utils.hooks import RemovableHandle

Predict = Callable[..., object]  # from (module, batch, output) to the prediction

_PREDICT_EXAMPLE = 'predict=lambda module, batch, output: {}(batch["image"])'


class PredictionSource:
    """With both arguments, `pred_from` is for training steps and `predict` for the others."""

    def __init__(self, pred_from: str | None, predict: Predict | str | None) -> None:
        self.pred_from = pred_from
        self.predict = _imported(predict) if isinstance(predict, str) else predict
        if self.predict is not None and not callable(self.predict):
            raise InputError(f"predict={predict!r} is not a function. Give one that takes (module, batch, output).")
        self._hook: RemovableHandle | None = None
        self._calls = 0
        self._output: object = None

    def check(self, module: LightningModule) -> None:
        if self.pred_from is not None:
            self._submodule(module)

    def before_step(self, module: LightningModule, training: bool) -> None:
        """The hook exists only during the step, so that the module can be saved or copied as before."""
        self.stop()
        if self._uses_submodule(training):
            self._hook = self._submodule(module).register_forward_hook(self._keep)

    def before_backward(self) -> None:
        """Gradient checkpointing, and some optimizers, call the network again."""
        if self._hook and self._calls:
            self._hook.remove()

    def after_step(self, module: LightningModule, output: object, batch: object, name: str) -> Step:
        step = Step.of(output, batch, name)
        if self._uses_submodule(training=name == "training_step"):
            return step._replace(other_output=OtherOutput(self._only_output(name), f"{self.pred_from}'s output"))
        if self.predict is not None:
            with _evaluating(module), module.trainer.precision_plugin.forward_context():
                return step._replace(other_output=OtherOutput(self.predict(module, batch, output), "predict's result"))
        return step._replace(other_remedies=lambda: _remedies(module))

    def stop(self) -> None:
        if self._hook:
            self._hook.remove()
        self._hook = None
        self._calls = 0
        self._output = None

    def _uses_submodule(self, training: bool) -> bool:
        return self.pred_from is not None and (training or self.predict is None)

    def _submodule(self, module: LightningModule) -> torch.nn.Module:
        try:
            return module.get_submodule(str(self.pred_from))
        except AttributeError:
            advice = suggestion(str(self.pred_from), _networks_in(module))
            raise InputError(
                f"pred_from={self.pred_from!r} is not a submodule of {type(module).__name__}. {advice}"
            ) from None

    def _keep(self, submodule: torch.nn.Module, arguments: object, output: object) -> None:
        self._calls += 1
        self._output = output if self._calls == 1 else None

    def _only_output(self, step_name: str) -> object:
        if self._calls == 1:
            return self._output
        example = _PREDICT_EXAMPLE.format("your_inference")
        if self._calls:
            raise InputError(
                f"{step_name} calls {self.pred_from!r} {self._calls} times for one batch, as sliding windows or flips "
                f"do, so no single output is the prediction. In place of `pred_from`, set {example}."
            )
        raise InputError(
            f"{step_name} does not call {self.pred_from!r}, or calls its `forward` directly, which no hook sees. "
            f"Set `pred_from` to another submodule, or set {example}."
        )


def _imported(path: str) -> Predict:
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"predict={path!r} cannot be imported ({error}). Give a path such as 'my_file.predict'."
        ) from None


@contextmanager
def _evaluating(module: torch.nn.Module) -> Iterator[None]:
    """After a training step, another pass must not change the statistics of batch normalisation."""
    in_training = [submodule for submodule in module.modules() if submodule.training]
    for submodule in in_training:
        submodule.training = False
    try:
        with torch.no_grad():
            yield
    finally:
        for submodule in in_training:
            submodule.training = True


def _networks_in(module: torch.nn.Module) -> list[str]:
    """The names of the outermost submodules, with the most parameters first. Losses and metrics have none."""
    sizes = {name: sum(map(torch.numel, child.parameters())) for name, child in _callable_children(module)}
    return sorted([name for name in sizes if sizes[name]] or sizes, key=lambda name: -sizes[name])


def _callable_children(module: torch.nn.Module) -> Iterator[tuple[str, torch.nn.Module]]:
    for name, child in module.named_children():
        if isinstance(child, torch.nn.ModuleDict | torch.nn.ModuleList):
            yield from ((f"{name}.{inner}", grandchild) for inner, grandchild in _callable_children(child))
        else:
            yield name, child


def _remedies(module: torch.nn.Module) -> list[str]:
    names = _networks_in(module)
    if not names:
        return [f"Set {_PREDICT_EXAMPLE.format('module')}."]
    network = f"module.{names[0]}" if names[0].isidentifier() else f"module.get_submodule({names[0]!r})"
    return [
        f"Set pred_from={names[0]!r} to take a submodule's output. The submodules are: {listed(names)}.",
        f"Set {_PREDICT_EXAMPLE.format(network)} for anything else, such as sliding windows.",
    ]
