"""AI feedback: a judge model compares answers under a written principle, in both orders."""

import math
import secrets
from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import combinations
from os.path import commonprefix
from pathlib import Path

from workbench.core.errors import WorkbenchError
from workbench.core.evaluation.likelihood import Pair, likelihoods
from workbench.core.events import Job, Notice, Progress, relabel
from workbench.core.model.abilities import Ability
from workbench.core.model.model import Model
from workbench.core.sampling.options import SampleOptions
from workbench.core.sampling.sampler import sample
from workbench.core.settings import MAX_SEED
from workbench.core.storage import append_json_line
from workbench.core.text.chat import chat_ids, template_of
from workbench.core.text.fields import Fields
from workbench.core.text.hub_data import fetch
from workbench.core.text.records import RecordOptions, read_records
from workbench.core.tuning.conversations import comparison, conversation, said
from workbench.core.tuning.judgements import PRINCIPLE, Feedback, FeedbackOptions, Judgement
from workbench.core.tuning.options import RECORD_KINDS
from workbench.core.tuning.rankings import ModelLabel, Ranking, rankings_path, read_rankings

_QUESTION = (
    "Principle: {principle}\n\nQuestion: {prompt}\n\nAnswer A: {first}\n\nAnswer B: {second}\n\n"
    "Which answer follows the principle better, A or B?"
)
_REPLY = "The better one is Answer"  # the judge's reply is begun for it, so that a letter comes next

Answers = tuple[str, frozenset[str]]  # a prompt, and two answers in no order


def draw_answers(model: Model, prompt: str, options: FeedbackOptions) -> Job[list[str]]:
    """The different ones among the samples."""
    sent = chat_ids(model.tokenizer, [said("user", prompt)]) if template_of(model.tokenizer) else prompt
    how = SampleOptions(
        max_tokens=options.max_tokens, samples=options.samples, seed=options.seed, top_p=0.95, stop=("\n\n",)
    )
    drawn = yield from sample(model, sent, how, details=False)
    return list(dict.fromkeys(filter(None, map(str.strip, drawn.texts))))


def _prompt_of(record: Fields) -> str:
    asked = comparison(record)[0] if record.get("chosen") else conversation(record).without_answer()
    if asked.tools or [each["role"] for each in asked.messages] != ["user"]:
        raise WorkbenchError("a ranking's prompt is one message of the user")
    return str(asked.messages[0]["content"])


def read_prompts(source: str | Path, options: RecordOptions | None = None, limit: int | None = None) -> Job[list[str]]:
    """From any record file whose prompts PPO reads."""
    yield from fetch(source)
    found = read_records(source, RECORD_KINDS["ppo"], options or RecordOptions(), limit).map(_prompt_of)
    yield from found.notices()
    return found.items


def _letters(judge: Model, question: str) -> list[Pair]:
    """The judge's input with the letter A, and with B."""
    tokenizer = judge.tokenizer
    if template_of(tokenizer):
        asked, reply = chat_ids(tokenizer, [said("user", question)]), _REPLY
    else:
        asked, reply = [*tokenizer.start_ids, *tokenizer.encode(question)], f"\n{_REPLY}"
    a, b = (tokenizer.encode(f"{reply} {letter}") for letter in "AB")
    begun = list(commonprefix([a, b]))  # noqa: RUF071  (ids, not paths)
    if begun in (a, b):
        raise WorkbenchError(f"{judge.name} cannot be a judge: its tokenizer does not tell A from B.")
    return [(asked + begun, each[len(begun) :]) for each in (a, b)]


def compare(judge: Model, principle: str, prompt: str, one: str, other: str) -> Job[Judgement | None]:
    """By the judge's probabilities for the two letters. None if the question does not fit its context."""
    pairs = [
        pair
        for first, second in ((one, other), (other, one))
        for pair in _letters(judge, _QUESTION.format(principle=principle, prompt=prompt, first=first, second=second))
    ]
    if max(len(asked) + len(letter) - 1 for asked, letter in pairs) > judge.network.config.context:
        return None
    scored = yield from relabel(likelihoods(judge, pairs), None)
    a, b, swapped_a, swapped_b = logs = [each.log_probability for each in scored]
    if math.isnan(a - b + swapped_b - swapped_a):
        raise WorkbenchError(f"{judge.name} gives no probabilities for the letters. Open it in fp32.")
    # The sigmoid of a difference of log-probabilities is one letter's share of the two.
    first, second = (0.5 + math.tanh(margin / 2) / 2 for margin in (a - b, swapped_b - swapped_a))
    on_letters = sum(map(math.exp, logs)) / 2
    if first + second >= 1:
        return Judgement(prompt, one, other, (first, second), on_letters)
    return Judgement(prompt, other, one, (1 - second, 1 - first), on_letters)


def _own_choices(rankings: list[Ranking]) -> dict[Answers, str]:
    """The user's better answer in each pair, the latest first. A later ranking overrules an earlier one."""
    choices: dict[Answers, str] = {}
    for each in reversed(rankings):
        for better, worse in () if each.model_labelled else combinations(dict.fromkeys(each.ranking), 2):
            choices.setdefault((each.prompt.strip(), frozenset((better, worse))), better)
    return choices


def _save(feedback: Feedback, path: Path, averaged: bool) -> Feedback:
    """The user's own pairs stay theirs, and the same judge does not label a pair twice under one principle."""
    known = {
        (each.prompt, frozenset(each.ranking))
        for each in read_rankings(path)
        if not (label := each.model_labelled) or (label.judge, label.principle) == (feedback.judge, feedback.principle)
    }
    saved, agreement = [], (feedback.with_itself.agreed, feedback.with_itself.pairs)
    for each in feedback.judgements:
        is_new = each.user_prefers is None and (each.prompt, frozenset((each.preferred, each.other))) not in known
        if is_new and (each.orders_agree or (averaged and not each.is_tie)):
            label = ModelLabel(feedback.judge, feedback.principle, each.probabilities, each.orders_agree, agreement)
            append_json_line(path, asdict(Ranking(each.prompt, [each.preferred, each.other], label)))
            saved.append(each)
    return replace(feedback, saved=saved)


def ai_feedback(
    model: Model,
    judge: Model,
    prompts: Sequence[str],
    principle: str = PRINCIPLE,
    options: FeedbackOptions | None = None,
    rankings: str | Path | None = None,
) -> Job[Feedback]:
    """Judge every pair of the model's answers to each prompt, and the user's latest pairs in the rankings file.

    The new pairs that hold in both orders are added to that file, also when the job is cancelled.
    """
    options, principle = options or FeedbackOptions(), principle.strip()
    if not principle:
        raise WorkbenchError("Write the principle by which the judge is to choose.")
    judge.network.require("Judging", Ability.CAUSAL)
    _letters(judge, principle)  # which refuses an unfit tokenizer before anything is drawn
    own, path = _own_choices(read_rankings(rankings)), Path(rankings or rankings_path()).expanduser()
    seed = secrets.randbelow(MAX_SEED) if options.seed is None else options.seed
    asked = list(dict.fromkeys(filter(None, map(str.strip, [prompts] if isinstance(prompts, str) else prompts))))
    tests = list(own)[: options.own_pairs]
    feedback, seen = Feedback(judge.title, principle, seed, [], []), set[Answers]()

    def judge_pair(pair: Answers) -> Job[None]:
        if pair not in seen:
            seen.add(pair)
            if found := (yield from compare(judge, principle, pair[0], *sorted(pair[1]))):
                feedback.judgements.append(replace(found, user_prefers=own.get(pair)))

    try:
        for number, prompt in enumerate(asked):
            yield Progress("Judging answers", number, len(asked))
            drawing = draw_answers(model, prompt, replace(options, seed=(seed + number) % MAX_SEED))
            for answers in combinations((yield from relabel(drawing, None)), 2):
                yield from judge_pair((prompt, frozenset(answers)))
        for number, pair in enumerate(tests):
            yield Progress("Testing the judge on your rankings", number, len(tests))
            yield from judge_pair(pair)
    finally:
        feedback = _save(feedback, path, options.averaged)
    if not seen:
        remedy = "The model gave no two different answers." if asked else "Give a prompt, or rank some answers."
        raise WorkbenchError(f"There is nothing to judge. {remedy}")
    if too_long := len(seen) - len(feedback.judgements):
        told = f"{too_long:,} of {len(seen):,} pairs do not fit the judge's {judge.network.config.context:,} tokens"
        if not feedback.judgements:
            raise WorkbenchError(f"{told}. Choose a judge with a longer context.")
        yield Notice(f"{told}, and are left out.")
    return feedback
