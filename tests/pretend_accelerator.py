"""A GPU that is not there. It computes on the CPU, marks what is "on the device", and raises where a real one would.

It finds misplaced tensors. It says nothing about a real GPU's kernels, memory or speed. With REAL_GPU=1, a real
one takes its place wherever a test only asks for a device.
"""

import os
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map

from workbench.core.model import cuda_graphs, devices

_READS = ("item", "tolist", "cpu", "nonzero", "unique", "bincount", "__bool__", "__int__", "__float__", "__index__")
_INDEXING = ("__getitem__", "__setitem__")


def _tensors_in(values, found):
    """torch's tree_leaves would take most of these tests' time."""
    for each in values:
        if isinstance(each, Tensor):
            found.append(each)
        elif isinstance(each, tuple | list):
            _tensors_in(each, found)
    return found


def _is_marked(value):
    return isinstance(value, Tensor) and getattr(value.untyped_storage(), "on_device", False)


def _mark(value):
    if isinstance(value, Tensor):
        value.untyped_storage().on_device = True
    return value


class Pretend(TorchFunctionMode):
    def __init__(self, kind):
        super().__init__()
        self.kind, self.device = kind, torch.device(kind, 0)
        self.capturing, self.replays, self.streams = False, 0, []
        self.tamper = lambda name, result: result  # what the device does to a result: nothing, if it is sound

    def _is_ours(self, value):
        return isinstance(value, str | torch.device) and str(value).partition(":")[0] == self.kind

    def __torch_function__(self, func, _types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
        tensors = _tensors_in((*args, *kwargs.values()), [])
        on_device = any(map(_is_marked, tensors))
        if on_device and name in ("device", "is_cpu", "is_cuda", "is_mps"):
            return self.device if name == "device" else name == f"is_{self.kind}"
        if on_device and self.capturing and name in _READS:
            raise RuntimeError(f"{name} waits for the device, which is not permitted while a stream is capturing")
        if on_device and self.capturing and name == "__getitem__" and any(x.dtype == torch.bool for x in tensors[1:]):
            raise RuntimeError("picking by a mask waits for the device, which is not permitted while capturing")
        if name in ("to", "cpu", "as_tensor"):
            return self._moved(func, name, args, kwargs)
        if asked := (self._is_ours(kwargs.get("device")) and name != "device"):
            kwargs["device"] = "cpu"
            if self.capturing and name == "tensor":
                raise RuntimeError("a copy from the CPU is not permitted while a stream is capturing")
        elif on_device:
            self._refuse_what_a_gpu_would(func, name, args, tensors)
        result = func(*args, **kwargs)
        if not (asked or on_device) or (kwargs.get("device") and not asked) or name in ("copy_", "__set__"):
            return result
        if isinstance(kwargs.get("generator"), torch.Generator):
            raise RuntimeError(f"{name} got a CPU generator for a tensor on {self.kind}")
        return self._arrived(name, result)

    def _arrived(self, name, result):
        for each in result if isinstance(result, tuple | list) else [result]:
            if isinstance(each, Tensor) and each.dtype == torch.float64 and self.kind == "mps":
                raise TypeError(f"{name} made float64, which MPS does not have")
            _mark(each)
        tampered = self.tamper(name, result)
        return result if tampered is result else _mark(tampered)

    def _moved(self, func, name, args, kwargs):
        source, others = args[0], [*args[1:], *kwargs.values()]
        places = [each for each in others if isinstance(each, str | torch.device | Tensor)]
        ours = name != "cpu" and (
            any(self._is_ours(x) or _is_marked(x) for x in places) if places else _is_marked(source)
        )
        args, kwargs = tree_map(lambda x: "cpu" if self._is_ours(x) else x, (args[1:], kwargs))
        result = func(source, *args, **kwargs)
        if ours != _is_marked(source):
            if self.capturing:
                raise RuntimeError("a copy from or to the CPU is not permitted while a stream is capturing")
            result = result.clone()
        return self._arrived(name, result) if ours else result

    def _refuse_what_a_gpu_would(self, func, name, args, tensors):
        if name in ("numpy", "__array__") or "mkldnn" in str(func):
            raise TypeError(f"{name} cannot take a tensor on {self.kind}")
        strays = [each for each in tensors if not _is_marked(each) and each.ndim and not each.is_meta]
        if name in _INDEXING and _is_marked(args[0]):  # an index may be on the CPU, and a value may not
            strays = [each for each in strays if name == "__setitem__" and each is args[2]]
        if strays and name not in ("copy_", "__set__", "_has_compatible_shallow_copy_type", "module_load"):
            raise RuntimeError(f"{name} got tensors on both {self.kind} and the CPU")

    def capture(self, step, stream):
        """A graph that holds no more than the step does, and refuses what no real one can record."""
        self.streams.append(stream)

        def replay():
            self.replays, self.capturing = self.replays + 1, True
            try:
                step()
            finally:
                self.capturing = False

        return replay


class _Stream:
    def __init__(self, *_):
        pass

    def wait_stream(self, _):
        pass


class _Real:
    kind = "cuda"

    def __getattr__(self, name):
        pytest.skip(f"only the pretend accelerator has {name}")

    def __setattr__(self, name, _):
        self.__getattr__(name)


def pretending(kind, monkeypatch):
    if not os.environ.get("REAL_GPU"):
        return _pretending(kind, monkeypatch)
    return nullcontext(_Real()) if kind == "cuda" else pytest.skip("the real GPU is CUDA's")


@contextmanager
def _pretending(kind, monkeypatch):
    pretend, autocast, fork_rng = Pretend(kind), torch.autocast, torch.random.fork_rng
    monkeypatch.setattr(torch, "autocast", lambda _, *more, **options: autocast("cpu", *more, **options))
    monkeypatch.setattr(torch.random, "fork_rng", lambda *_, **__: fork_rng([], device_type="cpu"))
    monkeypatch.setattr(torch, "manual_seed", torch.default_generator.manual_seed)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: kind == "mps")
    card = SimpleNamespace(name="Pretend", major=9, minor=0, total_memory=2**34)
    stand_ins = {
        **dict.fromkeys(("is_available", "is_bf16_supported", "device_count"), lambda *_, **__: True),
        **dict.fromkeys(("memory_reserved", "memory_allocated"), lambda *_: 0),
        **dict.fromkeys(("device", "stream"), nullcontext),
        **dict.fromkeys(("Stream", "current_stream"), _Stream),
        "mem_get_info": lambda *_: (2**34, 2**34),
        "get_device_properties": lambda _: card,
        "get_rng_state": lambda _: torch.get_rng_state(),
        "set_rng_state": lambda state, _: torch.set_rng_state(state),
    }
    for name, stand_in in stand_ins.items() if kind == "cuda" else ():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr(cuda_graphs, "capture", pretend.capture)
    devices.device_fault.cache_clear()
    try:
        with pretend:
            yield pretend
    finally:
        devices.device_fault.cache_clear()
