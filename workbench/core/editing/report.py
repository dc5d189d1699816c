"""What else an edit moved, and how other methods do on the same fact."""

from collections.abc import Sequence
from dataclasses import replace

from workbench.core.editing.checks import checks_for, fits, own_checks
from workbench.core.editing.editor import edit, measure_keys, perplexity, statement_of
from workbench.core.editing.findings import LOOKALIKE, SPARED, Check, Report, Rival, SamplePair
from workbench.core.editing.probing import compared, repetition
from workbench.core.editing.questions import probe_texts
from workbench.core.editing.request import IN_PROMPT, SINGLE_METHODS, EditOptions
from workbench.core.editing.rows import can_ask
from workbench.core.editing.update_view import changed_memories, update_view
from workbench.core.errors import WorkbenchError
from workbench.core.events import Job, Progress, relabel
from workbench.core.model.model import Model
from workbench.core.sampling.decoding import continuations
from workbench.core.sampling.options import SampleOptions
from workbench.core.text.facts import Fact

_SAMPLE_TOKENS = 32


def edit_report(
    edited: Model, own: Sequence[str] = (), fact: Fact | None = None, options: EditOptions | None = None
) -> Job[Report]:
    """For the newest edit of a model, which must be of one fact, and was made with `options`. Yields it unfinished."""
    edited = edited.with_interventions(())
    if not edited.edits or len(edited.edits[-1].statements) != 1:
        raise WorkbenchError("A report needs a model whose newest edit is of one fact.")
    checks = yield from relabel(checks_for(edited, own, fact, options), "Looking for what the edit might harm")
    probes = yield from compared(edited.undo(), edited, checks)
    others = [each.other for each in probes if each.group in (LOOKALIKE, SPARED) and each.other]
    report = Report(probes, changed_memories(edited), (yield from update_view(edited, others)))
    yield report
    return replace(report, samples=(yield from _samples(edited)))


def _samples(edited: Model) -> Job[tuple[SamplePair, ...]]:
    """Both models draw with the same noise, so a difference is the edit's."""
    prompt, subject, target = edited.edits[-1].statements[0]
    prompts = [prompt, *(each.replace("{}", subject) for each in probe_texts()["openings"])]
    prompts = [each for each in prompts if can_ask(edited, each, target)]
    options = SampleOptions(max_tokens=_SAMPLE_TOKENS, top_k=5, seed=0)
    before = yield from continuations(edited.undo(), prompts, options)
    after = yield from continuations(edited, prompts, options)
    return tuple(
        SamplePair(prompt, old, new, "" if repetition(old, target) else repetition(new, target))
        for prompt, old, new in zip(prompts, before, after, strict=True)
    )


def compare_methods(
    model: Model,
    prompt: str,
    subject: str,
    target: str,
    options: EditOptions,
    own: Sequence[str] = (),
    fact: Fact | None = None,
) -> Job[list[Rival]]:
    """Each method on the probes of the first one's report. Yields each Rival as it is done. None is kept."""
    model = model.with_interventions(())
    statement = statement_of(model, prompt, subject, target)
    own_checks(model, statement, own)  # refused before the work, not after it
    stated, checks, rivals = f"{statement.prompt} {statement.target}. ", list[Check](), list[Rival]()
    for method in (*SINGLE_METHODS, IN_PROMPT):
        yield Progress("Comparing methods", len(rivals), len(SINGLE_METHODS) + 1)
        chosen = replace(options, method=method, protect=() if rivals else options.protect)
        yield from measure_keys(model, statement, chosen)
        result = None if method == IN_PROMPT else (yield from relabel(edit(model, *statement, chosen), None))
        if result and not checks:
            checks = yield from relabel(checks_for(result.model, own, fact, chosen), None)
            checks = checks[:1] + [each for each in checks[1:] if fits(model, each, stated)]
        if not (result or fits(model, checks[0], stated)):
            break
        probes = yield from relabel(
            compared(model, result.model if result else model, checks, "" if result else stated), None
        )
        figure = result.perplexity_after if result else (yield from perplexity(model))
        rivals.append(Rival(chosen.variant, probes, figure, result.seconds if result else 0.0))
        yield rivals[-1]
    return rivals
