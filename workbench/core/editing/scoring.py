"""Editing a file's facts, each alone or all together, and scoring the result as the ROME paper does."""

import math
import re
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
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
from workbench.core.text.facts import Fact
from workbench.core.text.records import Items

_FLUENCY_EVERY, _FLUENCY_TEXTS, _FLUENCY_TOKENS = 20, 3, 40  # sampling takes longer than the edit
_BULK_CHECK = 16, 63  # rows and tokens of the perplexity check


def _questions(fact: Fact) -> list[tuple[str, str, str, str]]:
    """The group, a prompt, the answer that should win after the edit, and its rival."""
    theirs = fact.neighbor_answers or [fact.answer] * len(fact.neighbors)
    return [
        (GROUPS[0], fact.prompt, fact.new_answer, fact.answer),
        *((GROUPS[1], prompt, fact.new_answer, fact.answer) for prompt in fact.paraphrases),
        *((GROUPS[2], prompt, own, fact.new_answer) for prompt, own in zip(fact.neighbors, theirs, strict=True)),
    ]


def _usable(model: Model, facts: Items[Fact]) -> Job[list[Fact]]:
    """Where a file gives no old answer, the model's own stands in."""

    def check(fact: Fact) -> None:
        statement_of(model, fact.prompt, fact.subject, fact.new_answer)
        for _, prompt, *answers in _questions(fact):
            for answer in filter(None, answers):
                answer_ids(model, prompt, answer)

    facts = facts.keeping(check)
    for problem in facts.problems:
        yield Notice(f"Left out: {facts.path.name}, {problem}.")
    said = iter((yield from first_words(model, [fact.prompt for fact in facts.items if not fact.answer])))
    return [fact if fact.answer else replace(fact, answer=next(said) or ".") for fact in facts.items]


def measure(model: Model, fact: Fact, with_fluency: bool, lead: str = "") -> Job[Measures]:
    questions = _questions(fact)
    pairs = [answer_ids(model, lead + prompt, answer) for _, prompt, *answers in questions for answer in answers]
    scored = yield from relabel(likelihoods(model, pairs), None)
    measures: Measures = {}
    for group in GROUPS:
        own = [n for n, question in enumerate(questions) if question[0] == group]
        duels = [(scored[2 * n], scored[2 * n + 1]) for n in own]
        wins = [one.log_probability > rival.log_probability or one.tokens == rival.tokens for one, rival in duels]
        measures[group] = float(mean(wins)) if own else None
        measures[f"{group}_top1"] = float(mean(one.is_greedy for one, _ in duels)) if own else None
    if with_fluency:
        prompts = [lead + each for each in dict.fromkeys(fact.openings or [fact.prompt])][:_FLUENCY_TEXTS]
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


def _summary(options: EditOptions, records: Sequence[dict[str, Any]]) -> Scores:
    return Scores(
        variant=options.variant,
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
    """Edit, score and undo each fact under each variant. Yields the list of Scores as it fills in."""
    if any(each.method == TOGETHER for each in variants):
        raise WorkbenchError(f"{TOGETHER} edits all facts together, so it cannot score each alone.")
    model, known = model.with_interventions(()), ScoreLog(log)
    usable = yield from _usable(model, facts)
    done: list[Scores] = []
    baselines: dict[int, Measures] = {}
    for options in variants:
        settings = {**vars(options), "method": options.variant, "corpus": options.corpus and str(options.corpus)}
        records: list[dict[str, Any]] = []
        for case, fact in enumerate(usable):
            identity = {"model": model.identity(), "settings": {**settings, "force": force}, "fact": asdict(fact)}
            if not (record := known.find(**identity)):
                fluent = case % _FLUENCY_EVERY == 0
                before = baselines[case] = baselines.get(case) or (yield from measure(model, fact, fluent))
                outcome = yield from _edit_and_measure(model, fact, options, before, force)
                record = known.append(**identity, before=before, **outcome)
                if case % (1 + case // 20) == 0:  # a bootstrap takes longer as they pile up
                    yield [*done, _summary(options, [*records, record])]
            records.append(record)
            yield Progress("Scoring edits", len(done) * len(usable) + len(records), len(variants) * len(usable))
        done.append(_summary(options, records))
    return done


def _edit_and_measure(
    model: Model, fact: Fact, options: EditOptions, before: Measures, force: bool
) -> Job[dict[str, Any]]:
    fluent = "fluency" in before
    if options.method == IN_PROMPT:
        after = yield from measure(model, fact, fluent, f"{fact.prompt} {fact.new_answer}. ")
        return {"after": after, "layer": None, "refused": None, "seconds": 0.0}
    statement = statement_of(model, fact.prompt, fact.subject, fact.new_answer)
    yield from measure_keys(model, statement, options)
    result = yield from relabel(edit(model, *statement, options), None)
    if refused := None if force else result.fault:  # the model stays as it was, and the edit has failed
        failed = [name for name, value in before.items() if name.startswith(GROUPS[:2]) and value is not None]
        after = {**before, **dict.fromkeys(failed, 0.0)}
    else:
        after = yield from measure(result.model, fact, fluent)
    return {"after": after, "layer": result.layer, "refused": refused, "seconds": result.seconds}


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
        scores=_summary(options, records),
        perplexity_before=was,
        perplexity_after=now,
        missed=missed,
        fault=damage(was, now) or ("None of the facts held." if len(missed) == len(usable) else None),
    )
