"""The rank-one edit as it is used: which layer, which texts, and which keys it keeps clear of."""

from dataclasses import replace

import torch

from workbench.core.editing.direction import sparing_inverse
from workbench.core.editing.edit_batch import EditBatch
from workbench.core.editing.keys import keys_of
from workbench.core.editing.rank_one import rank_one, subject_key
from workbench.core.editing.request import EditOptions
from workbench.core.editing.rows import subject_token
from workbench.core.editing.sensitivity import damping
from workbench.core.editing.texts import edit_rows
from workbench.core.errors import WorkbenchError
from workbench.core.events import Job
from workbench.core.model.edits import Statement, Update
from workbench.core.model.model import Model

_DEPTH_SHARE = 0.3


def layer_and_reason(model: Model, statement: Statement, options: EditOptions) -> tuple[int, str]:
    layers = model.network.config.layers
    if options.layer is not None:
        if options.layer >= layers:
            raise WorkbenchError(f"There is no layer {options.layer}: the last is {layers - 1}.")
        return options.layer, "you chose it"
    if layers == 1:
        return 0, "it is the only one. No attention follows it, so a subject that ends the prompt works best"
    if not subject_token(model, statement):
        return 0, "the subject is the text's first token, whose residual soon grows too large to steer"
    reason = "facts are looked up at the subject about 30% of the way up, in time for attention to carry them on"
    return int((layers - 1) * _DEPTH_SHARE), reason


def layer_for(model: Model, statement: Statement, options: EditOptions) -> int:
    return layer_and_reason(model, statement, options)[0]


def refined_rank_one(model: Model, statement: Statement, options: EditOptions) -> Job[Update]:
    layer, preset = layer_for(model, statement, options), options.preset_for(model)
    batch = EditBatch(model, layer, (yield from edit_rows(model, [statement], options)), quick=preset.quick)
    inverse_c = yield from sparing_inverse(model, batch, statement, options)
    damped = (yield from damping(model, layer, preset.damping)) if preset.damping else None
    update = yield from rank_one(batch, inverse_c, options.steps, damped, preset.good_enough)
    if preset.guards_prompt:
        prompt = keys_of(model, layer, [batch.rows[0].ids + batch.rows[0].answer[:-1]]).of_nodes
        return replace(update, guarded=torch.cat([subject_key(batch)[None], prompt]))
    return update
