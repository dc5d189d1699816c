"""What a layer's keys usually look like, so that an edit can steer clear of them."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from workbench.core.events import Job, Progress
from workbench.core.model.model import Model
from workbench.core.model.tensor_files import read_tensors, write_tensors
from workbench.core.sampling.decoding import decode
from workbench.core.sampling.options import SampleOptions
from workbench.core.storage import cache_dir
from workbench.core.training.run_folder import RunFolder

_ROW_TOKENS = 64
_CORPUS_ROWS, _SAMPLED_ROWS = 512, 128
_PASS_ROWS = 8
_RIDGE = 1e-2  # of the mean diagonal; it stands in for the directions that so short a text misses


def _remembered(model: Model, name: str, compute: Callable[[], Job[Tensor]]) -> Job[Tensor]:
    """Once for each set of base weights. A run's are quick to make and change often, so they skip the disk."""
    if name not in model.derived:
        path = None if model.run_folder else cache_dir() / "models" / model.fingerprint() / f"{name}.safetensors"
        if path and path.is_file():
            model.derived[name] = read_tensors(path)[name]
        else:
            model.derived[name] = yield from compute()
            if path:
                write_tensors(path, {name: model.derived[name]})
    value: Tensor = model.derived[name]
    return value


def reference_text(model: Model) -> Job[Tensor]:
    """Ids [rows, T] of ordinary text: the run's corpus, or else what the unedited model writes itself."""
    return _remembered(model, "reference-text", lambda: _make_reference_text(model.with_edits(())))


def _make_reference_text(model: Model) -> Job[Tensor]:
    length = min(_ROW_TOKENS, model.network.config.context)
    if model.run_folder:
        ids = RunFolder(model.run_folder).split().train
        starts = np.random.default_rng(0).integers(len(ids) - length, size=_CORPUS_ROWS)
        return torch.from_numpy(ids[np.add.outer(starts, np.arange(length))].astype(np.int64))
    start_ids = torch.tensor([model.tokenizer.start_ids] * _SAMPLED_ROWS, dtype=torch.long)
    options = SampleOptions(max_tokens=length - start_ids.shape[1], seed=0)
    columns = [start_ids]
    for drawn, _ in decode(model, model.tensor([model.encode("")] * _SAMPLED_ROWS), options):
        columns.append(drawn.cpu()[:, None])
        yield Progress("Sampling text for key statistics (once a model)", len(columns), length)
    return torch.cat(columns, dim=1)


def second_moment(model: Model, layer: int) -> Job[Tensor]:
    """C: the mean of k kᵀ over the reference text, [mlp_width, mlp_width], for the base weights."""
    return _remembered(model, f"second-moment-{layer}", lambda: _measure(model.with_edits(()), layer))


def _measure(model: Model, layer: int) -> Job[Tensor]:
    text, network = (yield from reference_text(model)), model.network
    total = torch.zeros(network.config.mlp_width, network.config.mlp_width, device=network.device)

    def accumulate(keys: Tensor) -> None:
        flat = keys.flatten(0, 1).float()
        total.addmm_(flat.T, flat)

    call = model.call(hooks={f"blocks.{layer}.mlp.post": accumulate})
    for first in range(0, len(text), _PASS_ROWS):
        yield Progress(f"Measuring the keys of layer {layer} (once a model)", first, len(text))
        network.run(network.embed(model.tensor(text[first : first + _PASS_ROWS]), call), call, stop=layer + 1)
    return total.cpu() / text.numel()


def whitening_factor(model: Model, layer: int) -> Job[Tensor]:
    """The Cholesky factor of C plus a ridge, in float64 on the CPU. Only the last layer's is kept."""
    if model.derived.get("whitening", (None,))[0] != layer:
        moment = (yield from second_moment(model, layer)).double()
        moment.diagonal().add_(_RIDGE * moment.diagonal().mean() + 1e-12)
        model.derived["whitening"] = layer, torch.linalg.cholesky(moment)
    factor: Tensor = model.derived["whitening"][1]
    return factor
