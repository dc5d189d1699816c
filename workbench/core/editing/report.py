"""What else an edit moved, and how other methods do on the same fact."""

import tomllib
from collections.abc import Sequence
from dataclasses import replace

from workbench.core.editing.editor import edit, measure_keys, perplexity, statement_of
from workbench.core.editing.request import (
    FOLLOW,
    IN_PROMPT,
    NEIGHBOR,
    OTHER_FACT,
    OWN_PROBE,
    PARAPHRASE,
    SINGLE_METHODS,
    EditOptions,
    Probe,
    Report,
    Rival,
)
from workbench.core.errors import WorkbenchError
from workbench.core.evaluation.recall import answer_ids, check_answers, first_words, run_facts
from workbench.core.events import Job, Progress, relabel
from workbench.core.model.edits import Statement
from workbench.core.model.model import Model
from workbench.core.model.sites import Unit
from workbench.core.sampling.decoding import continuations
from workbench.core.sampling.options import SampleOptions
from workbench.core.storage import resource
from workbench.core.text.facts import Fact

_NEIGHBORS, _MEMORIES, _SAMPLE_TOKENS, _MAX_PROBES = 4, 12, 24, 50
Probes = list[tuple[str, str]]  # group and prompt


def _fits(model: Model, prompt: str, answer: str) -> bool:
    try:
        return bool(answer_ids(model, prompt, answer))
    except WorkbenchError:  # too long, or with a character that this model lacks
        return False


def _probes(model: Model, statement: Statement, own: Sequence[str], fact: Fact | None) -> Job[Probes]:
    """From the fact's file where there is one. The rest is made from the prompt."""
    prompt, subject, target = statement
    own = [each.rstrip() for each in own if each.strip()]
    if len(own) > _MAX_PROBES:
        raise WorkbenchError(f"There are {len(own)} probes, and at most {_MAX_PROBES} are asked.")
    for each in own:
        answer_ids(model, each, target)
    stock, world = tomllib.loads(resource("probes.toml").read_text(encoding="utf-8")), run_facts(model)
    about = [each for each in [*world, *filter(None, [fact])] if each.subject == subject]
    same = next((each for each in about if prompt in (each.prompt, *each.paraphrases)), None)
    reworded = [each for each in (same.prompt, *same.paraphrases) if each != prompt] if same else []
    others = [each.prompt for each in about if each != same and each in world]
    neighbors = list(same.neighbors[:_NEIGHBORS]) if same else []
    if not neighbors:  # the subjects for which the model most expects the old answer
        (old,) = yield from first_words(model, [prompt])
        swapped = [prompt.replace(subject, each) for each in stock["subjects"] if each not in subject]
        swapped = [each for each in swapped if old and _fits(model, each, old)]
        answers = yield from check_answers(model, [(each, old) for each in swapped])
        ranked = sorted(zip(answers, swapped, strict=True), key=lambda pair: -pair[0].probability)
        neighbors = [each for _, each in ranked[:_NEIGHBORS]]
    groups = {
        FOLLOW: [prompt],
        PARAPHRASE: reworded or [each.replace("{}", prompt) for each in stock["rewordings"]],
        OWN_PROBE: own,
        OTHER_FACT: others or [each.replace("{}", subject) for each in stock["about"]],
        NEIGHBOR: neighbors,
    }
    return [(group, each) for group, prompts in groups.items() for each in prompts if _fits(model, each, target)]


def _ask(model: Model, probes: Probes, target: str, prefix: str = "") -> Job[list[tuple[str, float, bool]]]:
    """For each probe: what the model says, the target's probability, and whether it says the target."""
    prompts = [prefix + prompt for _, prompt in probes]
    said = yield from first_words(model, prompts)
    answers = yield from check_answers(model, [(prompt, target) for prompt in prompts])
    return [(a.said if a.is_top else word, a.probability, a.is_top) for word, a in zip(said, answers, strict=True)]


def _compared(
    probes: Probes, before: list[tuple[str, float, bool]], after: list[tuple[str, float, bool]]
) -> list[Probe]:
    return [
        Probe(group, prompt, old[0], new[0], old[1], new[1], new[2])
        for (group, prompt), old, new in zip(probes, before, after, strict=True)
    ]


def edit_report(edited: Model, own: Sequence[str] = (), fact: Fact | None = None) -> Job[Report]:
    """For the newest edit of a model, which must be of one fact."""
    edited = edited.with_interventions(())
    if not edited.edits or len(edited.edits[-1].statements) != 1:
        raise WorkbenchError("A report needs a model whose newest edit is of one fact.")
    (statement,), model = edited.edits[-1].statements, edited.undo()
    probes = yield from _probes(model, statement, own, fact)
    before = yield from relabel(_ask(model, probes, statement.target), "Asking the model before the edit")
    after = yield from relabel(_ask(edited, probes, statement.target), "Asking the edited model")
    memories = []
    for update in edited.edits[-1].updates:  # the change to each neuron's value, over that value's length
        lengths = model.value_matrix(update.layer).norm(dim=0).clamp(min=1e-12)
        shares, neurons = ((update.values.T @ update.keys).norm(dim=0) / lengths).topk(min(_MEMORIES, len(lengths)))
        pairs = zip(neurons.tolist(), shares.tolist(), strict=True)
        memories += [(Unit("neuron", update.layer, n), share) for n, share in pairs if share]
    report = Report(_compared(probes, before, after), memories, "", "")
    yield report
    options, texts = SampleOptions(max_tokens=_SAMPLE_TOKENS, top_k=5, seed=0), []
    for each in (model, edited):
        texts += yield from continuations(each, [statement.prompt], options)
    return replace(report, text_before=statement.prompt + texts[0], text_after=statement.prompt + texts[1])


def compare_methods(
    model: Model,
    prompt: str,
    subject: str,
    target: str,
    options: EditOptions,
    own: Sequence[str] = (),
    fact: Fact | None = None,
) -> Job[list[Rival]]:
    """Each method on the same fact and probes. Yields each Rival as it is done. None is kept."""
    model = model.with_interventions(())
    statement = statement_of(model, prompt, subject, target)
    probes, prefix = (yield from _probes(model, statement, own, fact)), f"{statement.prompt} {statement.target}. "
    probes = [each for each in probes if _fits(model, prefix + each[1], target)]
    before = yield from _ask(model, probes, target)
    rivals: list[Rival] = []
    for method in (*SINGLE_METHODS, IN_PROMPT):
        yield Progress("Comparing methods", len(rivals), len(SINGLE_METHODS) + 1)
        chosen = replace(options, method=method)
        yield from measure_keys(model, statement, chosen)
        result = None if method == IN_PROMPT else (yield from relabel(edit(model, *statement, chosen), None))
        after = yield from relabel(
            _ask(result.model if result else model, probes, target, "" if result else prefix), None
        )
        figure = result.perplexity_after if result else (yield from perplexity(model))
        rivals.append(
            Rival(chosen.variant, _compared(probes, before, after), figure, result.seconds if result else 0.0)
        )
        yield rivals[-1]
    return rivals
