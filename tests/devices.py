"""A strict stand-in for a GPU, so that tests without a card can find what would fail on a card.

The stand-in marks the memory of ordinary tensors. While the stand-in is entered, a marked tensor reports the device,
and refuses what a tensor on that device refuses. Triton's interpreter runs the kernels.
"""

import contextlib

import lightning.pytorch as L
import pytest
import torch
from lightning.pytorch.accelerators import CPUAccelerator
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

HOST = torch.device("cpu")
UNSIGNED = {torch.uint16, torch.uint32, torch.uint64}  # a device can only view, copy and convert them
COPIES = {"clone", "contiguous", "reshape", "float", "long", "int"}
MAY_MIX_DEVICES = {"copy_", "_has_compatible_shallow_copy_type", "__set__"}


def is_marked(tensor):
    with torch._C.DisableTorchFunction():
        return hasattr(tensor.untyped_storage(), "on_the_stand_in")


def tensors_in(*values):
    return [value for value in tree_leaves(values) if isinstance(value, torch.Tensor)]


def name_of(function):
    """A property such as `Tensor.device` arrives as its `__get__`."""
    return function.__self__.__name__ if function.__name__ == "__get__" else function.__name__


class StandIn(TorchFunctionMode):
    """`kind` is "cuda", or "mps" for Apple's device, which has no float64."""

    def __init__(self, kind):
        super().__init__()
        self.device = torch.device(kind, 0)
        self.properties = {"device": self.device, "is_cpu": False, f"is_{kind}": True}

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        keywords = keywords or {}
        name = name_of(function)
        tensors = tensors_in(arguments, keywords)
        if name in ("to", "cpu", "cuda"):
            return self._moved(name, *arguments, **keywords)
        if keywords.get("device") is not None and name != "_parse_to":
            made = function(*arguments, **keywords | {"device": HOST})
            return self._placed(made, keywords["device"])
        if not any(map(is_marked, tensors)):
            return function(*arguments, **keywords)
        if name in self.properties:
            return self.properties[name]
        if name in ("numpy", "__array__"):
            raise TypeError(f"can't convert {self.device} device type tensor to numpy")

        self._refuse_two_devices(name, arguments, tensors)
        result = function(*arguments, **keywords)
        is_computed = name == "__setitem__" or not all(map(is_marked, tensors_in(result)))
        if is_computed and name not in COPIES and any(tensor.dtype in UNSIGNED for tensor in tensors):
            raise NotImplementedError(f"{name} is not implemented for unsigned types on {self.device}")
        for tensor in tensors_in(result):
            self._mark(tensor)
        return result

    def _refuse_two_devices(self, name, arguments, tensors):
        """Single numbers may stay on the host, and so may the indices into a tensor on the device."""
        if name in ("__getitem__", "__setitem__") and is_marked(arguments[0]):
            tensors = tensors_in(arguments[2:])
        if name not in MAY_MIX_DEVICES and any(tensor.ndim and not is_marked(tensor) for tensor in tensors):
            raise RuntimeError(f"Expected all tensors of {name} to be on the same device")
        if (
            name.startswith("__")
            and "item" not in name
            and any(hasattr(one, "__array_interface__") for one in arguments)
        ):
            raise TypeError(f"{name} got a tensor on {self.device} and a NumPy array")

    def _moved(self, name, tensor, *arguments, **keywords):
        device, dtype = name, None
        if name == "to":
            keywords.pop("copy", None)
            device, dtype, *_ = torch._C._nn._parse_to(*arguments, **keywords)
        if other := tensors_in(arguments):
            device = self._device_of(other[0])
        return self._placed(tensor.to(dtype or tensor.dtype), device or self._device_of(tensor))

    def _device_of(self, tensor):
        return self.device if is_marked(tensor) else HOST

    def _placed(self, tensor, device):
        """The tensor on that device. Memory is never shared between the two."""
        goes_to_device = torch.device(device).type == self.device.type
        if goes_to_device == is_marked(tensor):
            return tensor
        copy = tensor.clone()
        return self._mark(copy) if goes_to_device else copy

    def _mark(self, tensor):
        if tensor.dtype == torch.float64 and self.device.type == "mps":
            raise TypeError("Cannot convert a MPS Tensor to float64 dtype")
        with torch._C.DisableTorchFunction():
            tensor.untyped_storage().on_the_stand_in = True
        return tensor


@contextlib.contextmanager
def stand_in(kind):
    """Enter the stand-in, and yield its device."""
    with pytest.MonkeyPatch.context() as patch, StandIn(kind) as mode:
        if kind == "cuda":
            _run_kernels_on_marked_memory(patch)
        yield mode.device


def _run_kernels_on_marked_memory(patch):
    from triton.runtime.interpreter import InterpretedFunction

    interpret = InterpretedFunction.run

    def run(kernel, **arguments):
        assert all(map(is_marked, tensors_in(arguments))), f"{kernel.__name__} got a pointer to host memory"
        with torch._C.DisableTorchFunction():
            return interpret(kernel, **arguments)

    patch.setattr(InterpretedFunction, "run", run)
    patch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))


class _AnyDevice(CPUAccelerator):
    def setup_device(self, device):
        pass


def trainer_on(device, **options):
    """A Trainer that moves its module and its batches to a real device or to a stand-in."""
    quiet = {
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "enable_checkpointing": False,
        "logger": False,
    }
    if device.type == "cuda" and torch.cuda.is_available():
        return L.Trainer(accelerator="cuda", devices=1, **quiet | options)
    return L.Trainer(strategy=SingleDeviceStrategy(device, _AnyDevice()), **quiet | options)


class Launches:
    """Counts the launches of kernels, and raises an error in place of one."""

    def __init__(self, patch):
        from seg_lightning_metrics.kernels.cuda import packing

        self.count = 0
        self._errors = {}
        kernel_class = type(packing._find_labels)
        launch = kernel_class.run

        def run(kernel, **arguments):
            self.count += 1
            if self.count in self._errors:
                raise self._errors.pop(self.count)
            return launch(kernel, **arguments)

        patch.setattr(kernel_class, "run", run)

    def fail(self, error, after=0):
        """Raise the error in place of a launch, once `after` more launches have succeeded."""
        self._errors[self.count + after + 1] = error
