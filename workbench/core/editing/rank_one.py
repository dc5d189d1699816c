"""Rewriting one fact with a rank-one update, after Meng et al. 2022: W' = W + δ (C⁻¹k)ᵀ / (kᵀC⁻¹k)."""

import torch
from torch import Tensor

from workbench.core.editing.key_statistics import Whitening, whitening
from workbench.core.editing.practice import Row, practice_rows, subject_token
from workbench.core.editing.request import EditOptions
from workbench.core.editing.sensitivity import damping
from workbench.core.editing.value_search import Rehearsal, search_value
from workbench.core.errors import WorkbenchError
from workbench.core.events import Job
from workbench.core.model.edits import Statement, Update
from workbench.core.model.model import Model

_DEPTH_SHARE = 0.3  # facts are read from the subject early; later layers come too late for attention to use
_SAME_SUBJECT = 0.8  # the cosine of two whitened keys
_SLACK = 0.02  # keeps the projection well conditioned among many similar subjects


def layer_for(model: Model, statement: Statement, options: EditOptions) -> int:
    """A text's first token grows a huge residual within a layer or two, which drowns any later change."""
    layers = model.network.config.layers
    if options.layer is None:
        return int((layers - 1) * _DEPTH_SHARE) if subject_token(model, statement) else 0
    if options.layer >= layers:
        raise WorkbenchError(f"There is no layer {options.layer}: the last is {layers - 1}.")
    return options.layer


def subject_key(rehearsal: Rehearsal, layer: int) -> Tensor:
    """k [mlp_width]: the mean over the rows that state the fact."""
    key = rehearsal.keys[rehearsal.subjects[[n for n, row in enumerate(rehearsal.rows) if row.keyed]]].mean(0)
    if not key.any():
        raise WorkbenchError(f"No neuron of layer {layer} fires on the subject. Choose another layer.")
    return key


def prompt_keys(model: Model, layer: int, row: Row) -> list[Tensor]:
    """A small model has so few neurons that an edit leaks into every token: all of a prompt's keys need guarding."""
    seen: list[Tensor] = []
    if model.network.config.is_small:
        model.logits([row.ids + row.answer[:-1]], model.call(hooks={f"blocks.{layer}.mlp.post": seen.append}), slice(0))
    return [keys[0].float() for keys in seen]


def earlier_keys(model: Model, layer: int, space: Whitening, whitened: Tensor) -> Tensor:
    """The whitened keys of subjects already edited in this layer, apart from those now edited again."""
    stored = [each.guarded for each in model.updates if each.layer == layer and each.guarded is not None]
    if not stored:
        return whitened[:0]
    earlier = space.whitened(torch.cat(stored))
    normalize = torch.nn.functional.normalize
    return earlier[(normalize(earlier) @ normalize(whitened).T).amax(1) < _SAME_SUBJECT]


def rank_one(model: Model, statement: Statement, options: EditOptions) -> Job[Update]:
    layer = layer_for(model, statement, options)
    space = yield from whitening(model, layer, options)
    rehearsal = Rehearsal(model, layer, (yield from practice_rows(model, [statement], options.seed)))
    key = subject_key(rehearsal, layer)
    whitened = space.whitened(key[None])
    # Leave out the part that earlier edits' subjects share, so that their keys read nothing of this one.
    variants = space.whitened(rehearsal.keys[rehearsal.subjects.unique()])
    earlier = torch.nn.functional.normalize(earlier_keys(model, layer, space, variants))
    overlaps = earlier @ earlier.T + _SLACK * torch.eye(len(earlier))
    own = whitened - torch.linalg.solve(overlaps, earlier @ whitened.T).T @ earlier
    reader = model.tensor((space.readers(own)[0] / (own[0] @ whitened[0])).float())
    damped = (yield from damping(model, layer)) if options.is_gentle else None
    delta = yield from search_value(rehearsal, rehearsal.keys @ reader, options.steps, damped)
    return Update(
        layer, reader[None], delta[None], torch.cat([key[None], *prompt_keys(model, layer, rehearsal.rows[0])])
    )
