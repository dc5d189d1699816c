"""Editing a file's facts, each alone or all together, and scoring the result as the ROME paper does."""

import math
import re
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import chain, product
from pathlib import Path
from statistics import mean
from typing import Any

from workbench.core.editing.batch import edit_many
from workbench.core.editing.editor import edit, measure_keys, perplexity, statement_of
from workbench.core.editing.request import IN_PROMPT, TOGETHER, EditOptions, damage
from workbench.core.editing.scores import GROUPS, Kept, Measures, ScoreLog, Scores, estimates
from workbench.core.errors import WorkbenchError
from workbench.core.evaluation.likelihood import likelihoods
from workbench.core.evaluation.recall import answer_ids, first_words
from workbench.core.events import Job, Notice, Progress, relabel
from workbench.core.model.model import Model
from workbench.core.sampling.decoding import continuations
from workbench.core.sampling.options import SampleOptions
from workbench.core.text.facts import Fact, Question
from workbench.core.text.records import Items

_FLUENCY_EVERY, _FLUENCY_TEXTS, _FLUENCY_TOKENS = 20, 3, 40  # sampling takes longer than the edit
_BULK_CHECK = 16, 63  # rows and tokens of the perplexity check


def _questions(fact: Fact) -> list[tuple[str, str, tuple[str, ...], str]]:
    """The group, a prompt, the answers of which one should win after the edit, and their rival."""
    theirs = fact.neighbor_answers or [fact.answer] * len(fact.neighbors)
    return [
        (GROUPS[0], fact.prompt, (fact.new_answer,), fact.answer),
        *((GROUPS[1], prompt, (fact.new_answer,), fact.answer) for prompt in fact.paraphrases),
        *((GROUPS[2], prompt, (own,), fact.new_answer) for prompt, own in zip(fact.neighbors, theirs, strict=True)),
        *((GROUPS[2], prompt, each.answers, fact.new_answer) for each in fact.locality for prompt in each.prompts),
    ]


def _asked(question: Question) -> list[tuple[str, str]]:
    return list(product(question.prompts, question.answers))


def _companions(fact: Fact, facts: Sequence[Fact]) -> list[Fact]:
    """The other edits that its multi-hop questions need. Each comes before it in the file, most often just before."""
    needs = {(subject.casefold(), new) for question in fact.portability for subject, new in question.needs}
    needs -= {_made(fact)}
    return (
        list({_made(each): each for each in facts[: facts.index(fact)] if _made(each) in needs}.values())
        if needs
        else []
    )


def _made(fact: Fact) -> tuple[str, str]:
    return fact.subject.casefold(), fact.new_answer


def _answerable(facts: list[Fact]) -> Job[list[Fact]]:
    """Without the questions that need an edit which is not among these."""
    made, kept = set(map(_made, facts)), []
    for fact in facts:
        questions = (x for x in fact.portability if all((subject.casefold(), new) in made for subject, new in x.needs))
        kept.append(replace(fact, portability=tuple(questions)))
    if count := sum(len(one.portability) - len(other.portability) for one, other in zip(facts, kept, strict=True)):
        yield Notice(f"Not scored: {count:,} of the questions, which need several facts, of which one was left out.")
    return kept


def _usable(model: Model, facts: Items[Fact]) -> Job[list[Fact]]:
    """Where a file gives no old answer, the model's own stands in."""

    def check(fact: Fact) -> None:
        statement_of(model, fact.prompt, fact.subject, fact.new_answer)
        for _, prompt, answers, rival in _questions(fact):
            for answer in filter(None, (*answers, rival)):
                answer_ids(model, prompt, answer)
        for pair in chain(*map(_asked, fact.portability)):
            answer_ids(model, *pair)

    facts = facts.keeping(check)
    yield from facts.notices()
    said = iter((yield from first_words(model, [fact.prompt for fact in facts.items if not fact.answer])))
    return (yield from _answerable([x if x.answer else replace(x, answer=next(said) or ".") for x in facts.items]))


def measure(model: Model, fact: Fact, with_fluency: bool, prefix: str = "") -> Job[Measures]:
    questions = _questions(fact)
    asked = [(prompt, answer) for _, prompt, answers, rival in questions for answer in (*answers, rival)]
    asked += chain(*map(_asked, fact.portability))
    pairs = [answer_ids(model, prefix + prompt, answer) for prompt, answer in asked]
    scored = dict(zip(asked, (yield from relabel(likelihoods(model, pairs), None)), strict=True))
    measures: Measures = {}
    for group in GROUPS:
        wins, tops = [], []
        for _, prompt, answers, rival in (each for each in questions if each[0] == group):
            own, other = [scored[prompt, answer] for answer in answers], scored[prompt, rival]
            wins.append(any(x.log_probability > other.log_probability or x.tokens == other.tokens for x in own))
            tops.append(any(each.is_greedy for each in own))
        measures[group], measures[f"{group}_top1"] = (float(mean(each)) if each else None for each in (wins, tops))
    if fact.portability:
        measures["portability"] = float(mean(any(scored[x].is_greedy for x in _asked(q)) for q in fact.portability))
    if with_fluency:
        prompts = [prefix + each for each in dict.fromkeys(fact.openings or [fact.prompt])][:_FLUENCY_TEXTS]
        options = SampleOptions(max_tokens=_FLUENCY_TOKENS, top_k=5, seed=0)
        measures["fluency"] = mean(
            map(ngram_entropy, (yield from relabel(continuations(model, prompts, options), None)))
        )
    return measures


def ngram_entropy(text: str) -> float:
    """The paper's fluency, in bits: a third of the word pairs' entropy and two thirds of the triples'."""
    words, total = re.findall(r"\w+|[^\w\s]", text), 0.0
    for size, weight in ((2, 1 / 3), (3, 2 / 3)):
        counts = Counter(zip(*(words[skip:] for skip in range(size)), strict=False))
        total -= weight * sum(n / counts.total() * math.log2(n / counts.total()) for n in counts.values())
    return total


def _summary(model: Model, options: EditOptions, records: Sequence[dict[str, Any]]) -> Scores:
    return Scores(
        variant=options.variant,
        preset=options.preset_for(model).name,
        layer=options.layer,
        seed=options.seed,
        facts=len(records),
        refused=sum(bool(each["refused"]) for each in records),
        seconds_per_edit=mean(each["seconds"] for each in records),
        before=estimates([each["before"] for each in records]),
        after=estimates([each["after"] for each in records]),
    )


def score_each(
    model: Model, facts: Items[Fact], variants: Sequence[EditOptions], log: Path | None = None, force: bool = False
) -> Job[list[Scores]]:
    """Edit, score and undo each fact under each variant. Yields the list of Scores as it fills in.

    For a multi-hop question, the other facts that it needs are edited on top, or stated in the prompt too.
    """
    if any(each.method == TOGETHER for each in variants):
        raise WorkbenchError(f"{TOGETHER} edits all facts together, so it cannot score each alone.")
    model, known = model.with_interventions(()), ScoreLog(log)
    usable = yield from _usable(model, facts)
    done: list[Scores] = []
    baselines: dict[int, Measures] = {}
    for options in variants:
        settings = _logged_settings(model, options)
        records: list[dict[str, Any]] = []
        for case, fact in enumerate(usable):
            identity = {"model": model.identity(), "settings": {**settings, "force": force}, "fact": _logged(fact)}
            if not (record := known.find(**identity)):
                fluent = case % _FLUENCY_EVERY == 0
                before = baselines[case] = baselines.get(case) or (yield from measure(model, fact, fluent))
                outcome = yield from _edit_and_measure(model, fact, _companions(fact, usable), options, before, force)
                record = known.append(**identity, before=before, **outcome)
                if case % (1 + case // 20) == 0:  # a bootstrap takes longer as they pile up
                    yield [*done, _summary(model, options, [*records, record])]
            records.append(record)
            yield Progress("Scoring edits", len(done) * len(usable) + len(records), len(variants) * len(usable))
        done.append(_summary(model, options, records))
    return done


def _logged_settings(model: Model, options: EditOptions) -> dict[str, Any]:
    """As in the logs that users already have, unless today's search differs from the one that those scored."""
    settings = {**vars(options), "method": options.variant, "corpus": options.corpus and str(options.corpus)}
    if not options.protect:
        del settings["protect"]
    differs = options.preset_for(model).quick and options.algorithm in ("rank-one", "neuron")
    return settings | ({"search": 2} if differs else {})


def _logged(fact: Fact) -> dict[str, Any]:
    """A fact without further questions is written as it is in the logs that users already have."""
    return {name: value for name, value in asdict(fact).items() if value or name not in ("locality", "portability")}


def _edit_and_measure(
    model: Model, fact: Fact, companions: list[Fact], options: EditOptions, before: Measures, force: bool
) -> Job[dict[str, Any]]:
    fluent = "fluency" in before
    if options.method == IN_PROMPT:
        after = yield from measure(model, fact, fluent, _stated([fact]))
        if companions:
            after["portability"] = (yield from measure(model, fact, False, _stated([*companions, fact])))["portability"]
        return {"after": after, "layer": None, "refused": None, "seconds": 0.0}
    statement = statement_of(model, fact.prompt, fact.subject, fact.new_answer)
    yield from measure_keys(model, statement, options)
    result = yield from relabel(edit(model, *statement, options), None)
    if refused := None if force else result.fault:  # the model stays as it was, and the edit has failed
        failed = [
            name
            for name, value in before.items()
            if name.startswith((*GROUPS[:2], "portability")) and value is not None
        ]
        after = {**before, **dict.fromkeys(failed, 0.0)}
    else:
        after, edited = (yield from measure(result.model, fact, fluent)), result.model
        for each in companions:
            edited = (yield from relabel(edit(edited, each.prompt, each.subject, each.new_answer, options), None)).model
        if companions:
            after["portability"] = (yield from measure(edited, fact, False))["portability"]
    return {"after": after, "layer": result.layer, "refused": refused, "seconds": result.seconds}


def _stated(facts: Sequence[Fact]) -> str:
    return "".join(f"{fact.prompt} {fact.new_answer}. " for fact in facts)


def keep_facts(model: Model, facts: Items[Fact], options: EditOptions) -> Job[Kept]:
    """Put all the facts into the model as one edit, and score them there."""
    options, bare = options.for_many(), model.with_interventions(())
    usable, started = (yield from _usable(bare, facts)), time.perf_counter()
    statements = [statement_of(model, fact.prompt, fact.subject, fact.new_answer) for fact in usable]
    edited = yield from edit_many(bare, statements, f"{len(usable):,} facts from {facts.path.name}", options)
    seconds, records = (time.perf_counter() - started) / len(usable), []
    for case, fact in enumerate(usable):
        yield Progress("Scoring the facts", case, len(usable))
        before = yield from measure(bare, fact, case % _FLUENCY_EVERY == 0)
        after = yield from measure(edited, fact, "fluency" in before)
        records.append({"before": before, "after": after, "refused": None, "seconds": seconds})
    was, now = (yield from perplexity(bare, *_BULK_CHECK)), (yield from perplexity(edited, *_BULK_CHECK))
    missed = [fact.prompt for fact, each in zip(usable, records, strict=True) if not each["after"]["efficacy_top1"]]  # type: ignore[index]
    return Kept(
        model=edited.with_interventions(model.interventions),
        scores=_summary(model, options, records),
        perplexity_before=was,
        perplexity_after=now,
        missed=missed,
        fault=damage(was, now) or ("None of the facts held." if len(missed) == len(usable) else None),
    )
