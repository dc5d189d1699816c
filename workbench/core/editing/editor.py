"""One edit by any method, checked before it is offered."""

import time
from collections.abc import Callable

import torch
from torch import Tensor

from workbench.core.editing.key_statistics import whitening
from workbench.core.editing.paper import paper
from workbench.core.editing.refinements import layer_and_reason, layer_for, refined_rank_one
from workbench.core.editing.request import Edited, EditOptions
from workbench.core.editing.rivals import fine_tune, overwrite_neuron
from workbench.core.editing.sensitivity import sensitivity
from workbench.core.errors import WorkbenchError
from workbench.core.evaluation.likelihood import Likelihood
from workbench.core.evaluation.loss import token_losses
from workbench.core.evaluation.recall import answer_ids, as_answer, in_whole_words
from workbench.core.evaluation.results import Answer
from workbench.core.events import Job, Progress
from workbench.core.inspection.reference_text import scored_text
from workbench.core.model.abilities import Ability
from workbench.core.model.edits import Edit, Statement, Update
from workbench.core.model.memo import Shelf
from workbench.core.model.model import Model
from workbench.core.plugins import added
from workbench.core.sampling.decoding import likeliest
from workbench.core.sampling.options import Candidate
from workbench.core.text.facts import find_subject

Method = Callable[[Model, Statement, EditOptions], Job[Update] | Update]
_METHODS: dict[str, Method] = {
    "rank-one": refined_rank_one,
    "paper": paper,
    "neuron": overwrite_neuron,
    "finetune": fine_tune,
}
_CHECK_ROWS, _CHECK_TOKENS = 4, 24
_PERPLEXITIES = Shelf[float](2)


def methods() -> dict[str, Method]:
    return added("edit method") | _METHODS


def update_for(model: Model, statement: Statement, options: EditOptions) -> Job[Update]:
    outcome = methods()[options.algorithm](model, statement, options)
    return outcome if isinstance(outcome, Update) else (yield from outcome)


def measure_keys(model: Model, statement: Statement, options: EditOptions) -> Job[None]:
    """They are measured once per model, so a timing of edits does this first."""
    if options.algorithm == "rank-one":
        yield from whitening(model, layer := layer_for(model, statement, options), options)
        if options.preset_for(model).damping:
            yield from sensitivity(model, layer)


def statement_of(model: Model, prompt: str, subject: str, target: str) -> Statement:
    """Tidied, and refused here if it cannot be edited, before the slow part."""
    prompt, target = prompt.rstrip(), target.strip()
    start, end = find_subject(prompt, subject)
    if not target:
        raise WorkbenchError("Give the new answer.")
    answer_ids(model, prompt, target)
    return Statement(prompt, prompt[start:end], target)


def edit(model: Model, prompt: str, subject: str, target: str, options: EditOptions) -> Job[Edited]:
    """Make `target` follow `prompt`, keyed on `subject`. Yields SearchSteps. `model` stays as it is."""
    started = time.perf_counter()
    interventions, model = model.interventions, model.with_interventions(())  # an edit is about the weights
    statement = statement_of(model, prompt, subject, target)
    model.network.require("An edit", Ability.CAUSAL, Ability.NEURONS, Ability.ADDITIVE_RESIDUAL)
    if options.algorithm not in methods():
        raise WorkbenchError(f"The method {options.method} makes no edit of one fact. It is for fact files.")
    layer, reason = layer_and_reason(model, statement, options)
    update = yield from update_for(model, statement, options)
    label = f"{statement.prompt} → {statement.target}"
    edited = model.with_edits([*model.edits, Edit((update,), label, options.variant, (statement,))])

    yield Progress("Checking the edit")
    before, likeliest_before = yield from _ask(model, statement)
    after, likeliest_after = yield from _ask(edited, statement)
    return Edited(
        model=edited.with_interventions(interventions),
        layer=update.layer,
        layer_reason=reason if layer == update.layer else "the method chose it",
        variant=options.variant,
        preset=options.preset_for(model).name,
        before=before,
        after=after,
        likeliest_before=likeliest_before,
        likeliest_after=likeliest_after,
        perplexity_before=(yield from perplexity(model)),
        perplexity_after=(yield from perplexity(edited)),
        seconds=time.perf_counter() - started,
    )


def _ask(model: Model, statement: Statement) -> Job[tuple[Answer, tuple[Candidate, ...]]]:
    ids, answer = answer_ids(model, statement.prompt, statement.target)
    predicted = model.packed.logits([ids + answer[:-1]], logits_at=slice(-len(answer), None))[0].log_softmax(-1)
    scored = Likelihood(float(predicted[range(len(answer)), answer].sum()), answer, predicted.argmax(-1).tolist())
    (said,) = yield from in_whole_words(model, [statement.prompt], [as_answer(model, scored)])
    return said, likeliest(model, predicted[0].exp())


def perplexity(model: Model, rows: int = _CHECK_ROWS, tokens: int = _CHECK_TOKENS) -> Job[float]:
    """On the reference text, or a task's answers. It is kept, as each edit's is the next one's baseline."""
    if (value := model.memo.get(_PERPLEXITIES, key := (model.edits, rows, tokens))) is None:
        text, counted = map(model.tensor, (yield from scored_text(model, rows, tokens)))
        losses: list[Tensor] = []
        for part in text.split(_CHECK_ROWS):
            yield Progress("Measuring perplexity", len(losses) * _CHECK_ROWS, len(text))
            losses.append(token_losses(model.packed.logits(part[:, :-1]), part[:, 1:]))
        value = model.memo.put(_PERPLEXITIES, float(torch.cat(losses)[counted.flatten()].mean().exp()), key)
    return value
