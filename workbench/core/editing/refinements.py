"""The rank-one edit as it is used: which layer, which texts, and keeping clear of earlier edits."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import normalize

from workbench.core.editing.edit_batch import EditBatch
from workbench.core.editing.key_statistics import Whitening, whitening
from workbench.core.editing.rank_one import rank_one, subject_key
from workbench.core.editing.request import EditOptions
from workbench.core.editing.sensitivity import damping
from workbench.core.editing.texts import Row, edit_rows, subject_token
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


def prompt_keys(model: Model, layer: int, row: Row) -> Tensor:
    seen: list[Tensor] = []
    model.logits([row.ids + row.answer[:-1]], model.call(hooks={f"blocks.{layer}.mlp.post": seen.append}), slice(0))
    return seen[0][0].float()


def earlier_keys(model: Model, layer: int, space: Whitening, whitened: Tensor) -> Tensor:
    """The whitened keys of subjects already edited in this layer, apart from those now edited again."""
    stored = [each.guarded for each in model.updates if each.layer == layer and each.guarded is not None]
    if not stored:
        return whitened[:0]
    earlier = space.whitened(torch.cat(stored))
    return earlier[(normalize(earlier) @ normalize(whitened).T).amax(1) < _SAME_SUBJECT]


def refined_rank_one(model: Model, statement: Statement, options: EditOptions) -> Job[Update]:
    layer, preset = layer_for(model, statement, options), options.preset_for(model)
    space = yield from whitening(model, layer, options)
    batch = EditBatch(model, layer, (yield from edit_rows(model, [statement], options)))
    earlier = normalize(earlier_keys(model, layer, space, space.whitened(batch.keys[batch.subjects.unique()])))

    def inverse_c(k: Tensor) -> Tensor:
        """Without the part that earlier edits' subjects share, so that their keys get nothing of this edit."""
        whitened, overlaps = space.whitened(k[None]), earlier @ earlier.T + _SLACK * torch.eye(len(earlier))
        return space.finish_solving(whitened - torch.linalg.solve(overlaps, earlier @ whitened.T).T @ earlier)[0]

    damped = (yield from damping(model, layer)) if preset.damped else None
    update = yield from rank_one(batch, inverse_c, options.steps, damped)
    if preset.guards_prompt:
        return replace(update, guarded=torch.cat([subject_key(batch)[None], prompt_keys(model, layer, batch.rows[0])]))
    return update
