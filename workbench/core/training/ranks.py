"""Training on several processes, as started by torchrun. With one process, nothing here does anything."""

import os
from typing import Any

import torch
from torch import Tensor, distributed, nn

from workbench.core.model.transformer import Transformer


class Ranks:
    def __init__(self, device: torch.device, shard: bool = False, join: bool = True) -> None:
        self.count = int(os.environ.get("WORLD_SIZE", 1)) if join and "RANK" in os.environ else 1
        self.rank = int(os.environ["RANK"]) if self.count > 1 else 0
        self.device, self._shard = device, shard
        if self.count > 1:
            if device.type == "cuda":
                self.device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
                torch.cuda.set_device(self.device)
            if not distributed.is_initialized():
                distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")

    @property
    def is_main(self) -> bool:
        """Only the first writes files."""
        return self.rank == 0

    def wait(self) -> None:
        if self.count > 1:
            distributed.barrier()

    def mean(self, value: Tensor) -> Tensor:
        if self.count > 1:
            distributed.all_reduce(value := value.clone())
        return value / self.count

    def wrap(self, network: Transformer) -> nn.Module:
        """DDP keeps the whole model on every rank. FSDP2 gives each a slice of every weight and its state."""
        if self.count == 1:
            return network
        if not self._shard:
            return nn.parallel.DistributedDataParallel(network)
        from torch.distributed.fsdp import fully_shard

        mesh = distributed.init_device_mesh(self.device.type, (self.count,))
        for module in (*network.blocks, network):
            fully_shard(module, mesh=mesh)
        return network


def local(tensor: Any) -> Tensor:
    """This rank's part of a tensor that may be sharded."""
    part: Tensor = tensor.to_local() if hasattr(tensor, "to_local") else tensor
    return part


def whole(tensor: Any) -> Tensor:
    """All of a tensor that may be sharded. Every rank must ask."""
    full: Tensor = tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor
    return full


def own_part(full: Tensor, like: Any) -> Tensor:
    """The part of `full` that this rank holds of `like`."""
    if not hasattr(like, "device_mesh"):
        return full
    rows = -(-len(full) // like.device_mesh.size())
    return full[rows * like.device_mesh.get_local_rank() :][:rows]
