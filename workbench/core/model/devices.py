"""Where a model runs, and at what precision."""

from functools import cache

import psutil
import torch

from workbench.core.errors import WorkbenchError, first_line, is_out_of_memory
from workbench.core.events import Fallback, Job
from workbench.core.model.config import ModelConfig
from workbench.core.model.networks import blank_network, network_with

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_HEADROOM = 1.2  # for activations and the cache


def accelerators() -> list[str]:
    """Those that torch sees, whether or not they work."""
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return [*(f"cuda:{n}" for n in range(count)), *["mps"] * torch.backends.mps.is_available()]


def choose_device(name: str = "auto") -> torch.device:
    """`auto` is the first accelerator that passes its check, or else the CPU."""
    if name == "auto":
        name = next((each for each in accelerators() if not device_fault(each)), "cpu").removesuffix(":0")
    kind, _, index = name.partition(":")
    if kind not in ("cpu", "cuda", "mps") or (index and not index.isdecimal()):
        raise WorkbenchError(f"Unknown device {name!r}. Use auto, cpu, cuda, cuda:N or mps.")
    if kind != "cpu":
        if (listed := f"cuda:{int(index or 0)}" if kind == "cuda" else kind) not in accelerators():
            raise WorkbenchError(f"The device {name} is not available: torch sees no such GPU.")
        if fault := device_fault(listed):
            raise WorkbenchError(f"The device {name} cannot be used: {fault}. `workbench doctor` says more.")
    return torch.device(name)


def device_for(name: str) -> Job[torch.device]:
    """The same, telling the user if a GPU was passed over."""
    device = choose_device(name)
    for each in accelerators() if name == "auto" and device.type == "cpu" else ():
        yield Fallback(f"This runs on the CPU, as {each} cannot be used: {device_fault(each)}.")
    return device


@cache
def device_fault(name: str) -> str | None:
    """Compare a tiny model's logits and gradients with the CPU's: torch also lists GPUs that it cannot run."""
    config = ModelConfig(
        vocab_size=64, context=16, layers=2, width=32, heads=2, kv_heads=1, head_width=16, mlp_width=64
    )
    generator = torch.Generator().manual_seed(0)
    shapes = blank_network(config).state_dict()
    weights = {key: torch.randn(each.shape, generator=generator) / 4 for key, each in shapes.items()}

    def run(where: str) -> torch.Tensor:
        moved = {key: each.to(where, copy=True) for key, each in weights.items()}
        network = network_with(config, moved).requires_grad_()
        with torch.enable_grad():
            logits = network(torch.arange(16, device=where)[None])
            (gradient,) = torch.autograd.grad(logits.square().mean(), network.token_table)
        return torch.cat([logits.detach().flatten(), gradient.flatten()]).cpu()

    try:
        agrees = torch.allclose(run(name), run("cpu"), atol=1e-3, rtol=1e-2)  # which leaves room for TF32
    except (RuntimeError, TypeError) as error:
        if is_out_of_memory(error):  # which may pass, so it is no verdict to remember
            raise
        return f"a small test fails on it ({first_line(error)})"
    return None if agrees else "its results differ from the CPU's"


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
