"""A step that is replayed as a CUDA graph, with no Python between its kernels, once that is shown to be the same."""

import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from workbench.core.errors import first_line

_TOLERANCE = 0.03  # of what a step changes. Some kernels add in a different order each time, and bf16 shows it.

# Freeing a graph frees its stream's cuBLAS workspace (pytorch issue 193402), so no two live graphs share a stream.
# torch deals streams from a pool of 32, so they are handed back and not simply drawn anew.
_spare_streams: dict[torch.device, list[torch.cuda.Stream]] = defaultdict(list)


def capture(step: Callable[[], None], stream: torch.cuda.Stream) -> Callable[[], None]:
    """Record the step's kernels without running them. The result runs them."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        step()
    return graph.replay


def _distance(tensors: Sequence[Tensor], others: Sequence[Tensor]) -> float:
    return sum(float((one - other).norm()) for one, other in zip(tensors, others, strict=True))


class CapturedStep:
    """The step must read and write only tensors whose addresses stay, and `written` are those that it changes.

    It runs eagerly at first, so that libraries make their workspaces. The first replay is on other inputs than the
    capture saw, beside an eager step from the same state. If either fails, `failure` says why, and it stays eager.
    """

    def __init__(self, written: Sequence[Tensor], eager_steps: int) -> None:
        self._written, self._eager_steps, self._device = written, eager_steps, written[0].device
        spare = _spare_streams[self._device]
        self._stream = spare.pop() if spare else torch.cuda.Stream(self._device)
        weakref.finalize(self, spare.append, self._stream)
        self._replay: Callable[[], None] | None = None
        self._checked = False
        self.failure: str | None = None

    def run(self, step: Callable[[], None]) -> None:
        """`step` is the same each time. It is not kept, as a cycle through its owner would hold the GPU's memory."""
        with torch.cuda.device(self._device):
            if self._replay and self._checked:
                self._replay()
                return
            usual = torch.cuda.current_stream()
            self._stream.wait_stream(usual)
            with torch.cuda.stream(self._stream):
                self._get_ready(step)
            usual.wait_stream(self._stream)

    def _get_ready(self, step: Callable[[], None]) -> None:
        if self._replay:
            self._check(step, self._replay)
            return
        self._eager_steps -= 1
        step()
        if self._eager_steps == 0:
            try:
                self._replay = capture(step, self._stream)
            except RuntimeError as error:
                self.failure = f"could not be captured ({first_line(error)})"

    def _check(self, step: Callable[[], None], replay: Callable[[], None]) -> None:
        before, randomness = self._copies(), torch.cuda.get_rng_state(self._device)
        step()
        expected = self._copies()
        self._restore(before)
        torch.cuda.set_rng_state(randomness, self._device)
        try:
            replay()
            self._checked = _distance(self._copies(), expected) <= _TOLERANCE * _distance(expected, before)
            self.failure = None if self._checked else "gave another result than an eager step"
        except RuntimeError as error:
            self.failure = f"could not be replayed ({first_line(error)})"
        finally:
            self._restore(expected)
        self._replay = replay if self._checked else None

    def _copies(self) -> list[Tensor]:
        return [each.to("cpu", copy=True) for each in self._written]  # the GPU may have no room for them

    def _restore(self, copies: Sequence[Tensor]) -> None:
        for tensor, copy in zip(self._written, copies, strict=True):
            tensor.copy_(copy)
