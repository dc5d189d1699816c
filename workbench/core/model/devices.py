"""Where a model runs, and at what precision."""

from functools import cache

import psutil
import torch

from workbench.core.errors import WorkbenchError
from workbench.core.model.config import ModelConfig
from workbench.core.model.transformer import Transformer

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_HEADROOM = 1.2  # for activations and the cache


def choose_device(name: str = "auto") -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if _mps_is_sound() else "cpu"
    kind, _, index = name.partition(":")
    if kind not in ("cpu", "cuda", "mps") or (index and not index.isdecimal()):
        raise WorkbenchError(f"Unknown device {name!r}. Use auto, cpu, cuda, cuda:N or mps.")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise WorkbenchError(f"The device {name} is not available: torch sees no such NVIDIA GPU.")
    if kind == "mps" and not _mps_is_sound():
        raise WorkbenchError("The device mps is not available, or its results differ from the CPU's.")
    return torch.device(name)


@cache
def _mps_is_sound() -> bool:
    return torch.backends.mps.is_available() and agrees_with_cpu(torch.device("mps"))


def agrees_with_cpu(device: torch.device) -> bool:
    """Compare a tiny model's logits and gradients on the device with the CPU's."""
    config = ModelConfig(
        vocab_size=64, context=16, layers=2, width=32, heads=2, kv_heads=1, head_width=16, mlp_width=64
    )
    generator = torch.Generator().manual_seed(0)
    shapes = Transformer(config).state_dict()
    weights = {name: torch.randn(each.shape, generator=generator) / 4 for name, each in shapes.items()}

    def run(where: torch.device) -> torch.Tensor:
        network = Transformer.with_weights(config, weights).to(where).requires_grad_()
        with torch.enable_grad():
            logits = network(torch.arange(16, device=where)[None])
            (gradient,) = torch.autograd.grad(logits.square().mean(), network.token_table)
        return torch.cat([logits.detach().flatten(), gradient.flatten()]).cpu()

    try:
        return torch.allclose(run(device), run(torch.device("cpu")), atol=1e-4, rtol=1e-3)
    except (RuntimeError, TypeError):  # an operation that this device lacks
        return False


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        held = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + held
    return psutil.virtual_memory().available


def named_dtype(name: str) -> torch.dtype:
    for short, dtype in DTYPES.items():
        if name in (short, str(dtype).removeprefix("torch.")):
            return dtype
    raise WorkbenchError(f"Unknown precision {name!r}. Use auto, fp32, bf16 or fp16.")


def choose_dtype(name: str, device: torch.device, parameters: int) -> torch.dtype:
    """fp32 where the model fits in it, else bf16. A model that does not fit is refused."""
    free = free_bytes(device)
    for dtype in (torch.float32, torch.bfloat16) if name == "auto" else (named_dtype(name),):
        needed = parameters * dtype.itemsize * _HEADROOM
        if needed <= free:
            return dtype
    raise WorkbenchError(
        f"The model is too big for memory: its {parameters / 1e9:.1f} billion parameters need "
        f"{needed / 1e9:.1f} GB, and {free / 1e9:.1f} GB are free on {device}."
    )
