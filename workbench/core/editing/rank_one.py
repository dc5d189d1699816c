"""Rewriting one fact with a rank-one update, after Meng et al. 2022: W' = W + δ (C⁻¹k)ᵀ / (kᵀC⁻¹k)."""

import time

import torch
from torch import Tensor

from workbench.core.editing.key_statistics import whitening_factor
from workbench.core.editing.practice import last_token, prompt_rows, ramble_rows
from workbench.core.editing.request import Edited, EditOptions, find_subject
from workbench.core.editing.value_search import ValueSearch
from workbench.core.errors import WorkbenchError
from workbench.core.evaluation.loss import token_losses
from workbench.core.evaluation.recall import answer_ids, check_answers
from workbench.core.events import Job, Progress
from workbench.core.inspection.reading import predict
from workbench.core.inspection.reference_text import reference_text
from workbench.core.model.model import Model
from workbench.core.model.transformer import Edit

_DEPTH_SHARE = 0.3  # facts are read from the subject early; later layers come too late for attention to use
_CHECK_ROWS = 4


def default_layer(model: Model, subject_at: int) -> int:
    """A text's first token grows a huge residual within a layer or two, which drowns any later change."""
    return 0 if subject_at == 0 else int((model.network.config.layers - 1) * _DEPTH_SHARE)


def edit(model: Model, prompt: str, subject: str, target: str, options: EditOptions) -> Job[Edited]:
    """Make `target` follow `prompt`, keyed on `subject`. Yields SearchSteps. `model` stays as it is."""
    started, prompt, target = time.perf_counter(), prompt.rstrip(), target.strip()
    interventions, model = model.interventions, model.with_interventions(())  # an edit is about the weights
    subject_start, subject_end = find_subject(prompt, subject)
    model.network.config.require_additive_residual("A rank-one edit")
    if not target:
        raise WorkbenchError("Give the new answer.")
    answer_ids(model, prompt, target)  # refuse what cannot be encoded before the slow part
    layer = default_layer(model, last_token(model, prompt, subject_end)) if options.layer is None else options.layer
    if layer >= model.network.config.layers:
        raise WorkbenchError(f"There is no layer {layer}: the last is {model.network.config.layers - 1}.")

    factor = yield from whitening_factor(model, layer)
    prompts = yield from prompt_rows(model, prompt, subject_end, target, options.seed)
    rambles = yield from ramble_rows(model, prompt[subject_start:subject_end], prompts[0], options.seed)
    search = ValueSearch(model, layer, prompts + rambles)
    key = search.keys[: len(prompts), 0].mean(0).cpu().double()
    if not key.any():
        raise WorkbenchError(f"No neuron of layer {layer} fires on the subject. Choose another layer.")
    whitened = torch.cholesky_solve(key[:, None], factor)[:, 0]
    reader = model.tensor((whitened / (key @ whitened)).float())
    delta = yield from search.run(reader, options.steps)
    edited = model.with_edits([*model.edits, Edit(layer, reader[None], delta[None], f"{prompt} → {target}")])

    yield Progress("Checking the edit")
    other_text = model.tensor((yield from reference_text(model))[:_CHECK_ROWS])
    return Edited(
        model=edited.with_interventions(interventions),
        layer=layer,
        before=(yield from check_answers(model, [(prompt, target)]))[0],
        after=(yield from check_answers(edited, [(prompt, target)]))[0],
        likeliest_before=(yield from predict(model, prompt)).likeliest,
        likeliest_after=(yield from predict(edited, prompt)).likeliest,
        perplexity_before=_perplexity(model, other_text),
        perplexity_after=_perplexity(edited, other_text),
        seconds=time.perf_counter() - started,
    )


def _perplexity(model: Model, rows: Tensor) -> float:
    return float(token_losses(model.logits(rows[:, :-1]), rows[:, 1:]).mean().exp())
