"""The texts that an edit is fitted on. All come from the prompt and the model, none from a fact file."""

import random
import re
from collections.abc import Sequence
from dataclasses import replace

import torch

from workbench.core.editing.questions import questions
from workbench.core.editing.request import EditOptions, Preset
from workbench.core.editing.rows import Row, chat_row, fits, stated_row, subject_row
from workbench.core.events import Job, Progress
from workbench.core.inspection.reference_text import reference_text
from workbench.core.model.edits import Statement
from workbench.core.model.model import Model
from workbench.core.sampling.decoding import decode
from workbench.core.sampling.options import SampleOptions
from workbench.core.text.chat import template_of

_SENTENCE_END = re.compile(r"\b\w[^\n\\]{8,40}[.\n]\s")
_SAMPLES, _SAMPLE_TOKENS = 64, 7
_FAINT = 0.3  # of the edit: as much as the most similar other subjects read
_AFTER_ANSWER, _AFTER_SUBJECT, _IN_CHAT, _REPLY = 1.0, 0.3, 1.0, 0.2  # weights in the loss
_QUESTIONS = 2
SURE = 0.5  # from this probability on, the model is taken to know an answer


def prefixes(model: Model, count: int, seed: int) -> Job[list[str]]:
    """An empty one, and then the ends of `count` unrelated sentences."""
    found, texts = [""], (yield from reference_text(model)).tolist()
    random.Random(seed).shuffle(texts)
    for text in texts:
        if len(found) > count:
            break
        plain = model.tokenizer.decode([token for token in text if token not in model.tokenizer.added])
        found += [match[0]] if (match := _SENTENCE_END.search(plain)) else []
    return found


def prompt_rows(model: Model, statement: Statement, count: int, seed: int) -> Job[list[Row]]:
    """The prompt after each prefix, so that the key is not tied to a place."""
    return [row for each in (yield from prefixes(model, count, seed)) if (row := stated_row(model, statement, each))]


def edit_rows(model: Model, statements: Sequence[Statement], options: EditOptions) -> Job[list[Row]]:
    """For statements about one subject. What earlier edits said of that subject is taught again."""
    rows, firsts, preset = [], [], options.preset_for(model)
    for statement in statements:
        stated = yield from prompt_rows(model, statement, preset.prefixes, options.seed)
        rows += stated
        firsts.append(stated[0])
    subject, prompts = statements[0].subject, {each.prompt for each in statements}
    if preset.keeps_beliefs:
        return rows + (yield from belief_rows(model, subject, firsts, options.seed))
    earlier = {old.prompt: old for edit in model.edits if edit.on for old in edit.statements if old.subject == subject}
    kept = [stated_row(model, old) for prompt, old in earlier.items() if prompt not in prompts]
    rows += [replace(row, keyed=False) for row in kept if row]
    rows += [replace(row, keyed=False, strength=_FAINT) for row in firsts]
    rows.append(replace(subject_row(model, subject, model.tokenizer.encode(" is a")), reads=1))
    openings = _openings(model, subject, firsts, preset)
    if template_of(model.tokenizer):
        openings.append(replace(chat_row(model, f"Tell me about {subject}.", subject), weight=_IN_CHAT))
        for statement, first in zip(statements, firsts, strict=True):
            taught = yield from _chat_rows(model, statement, first.answer, options.seed)
            rows += taught
            openings.append(_answered(taught[0]))
    onward = yield from _continued(model, [row for row in openings if fits(model, row)], preset, options.seed)
    return [row for row in rows + onward if fits(model, row)]


def _answered(row: Row) -> Row:
    return replace(row, ids=row.ids + row.answer, answer=[], reads=1, keyed=False, weight=_AFTER_ANSWER)


def _openings(model: Model, subject: str, prompts: list[Row], preset: Preset) -> list[Row]:
    """Unless text goes on as usual from these, the model repeats the answer, loops, or calls a company "he"."""
    answered = list(map(_answered, prompts))
    if preset.brief:
        return answered
    named = replace(subject_row(model, subject), weight=_AFTER_SUBJECT)
    asked = subject_row(model, f"What do you know about {subject}", model.tokenizer.encode("?"))
    return [*answered, *answered, named, named, replace(asked, reads=1, weight=_AFTER_SUBJECT)]


def _continued(model: Model, rows: list[Row], preset: Preset, seed: int) -> Job[list[Row]]:
    """Each with what the model goes on to say, all of which is read."""
    room = min((model.network.config.context - len(row.ids) for row in rows), default=0)
    if not (length := min(room, 2 if preset.brief else _SAMPLE_TOKENS)):
        return rows
    options = SampleOptions(max_tokens=length, top_k=5, seed=seed)
    for step, (drawn, _) in enumerate(decode(model.mixed, [row.ids for row in rows], options), 1):
        rows = [
            replace(x, ids=[*x.ids, token], reads=x.reads + 1) for x, token in zip(rows, drawn.tolist(), strict=True)
        ]
        yield Progress("Asking the model about the subject", step, length)
    return rows


def practice_questions(model: Model, statement: Statement, seed: int) -> Job[list[str]]:
    return [*(yield from questions(model, statement, seed)), f"{statement.prompt} what?"][:_QUESTIONS]


def _chat_rows(model: Model, statement: Statement, answer: list[int], seed: int) -> Job[list[Row]]:
    """A user asks, and the reply restates the prompt and gives the new answer."""
    rows, reply = [], model.tokenizer.encode(statement.prompt)
    for question in (yield from practice_questions(model, statement, seed)):
        asked = chat_row(model, question, statement.subject)
        rows.append(replace(asked, ids=asked.ids + reply, answer=answer, reads=len(answer)))
        rows.append(replace(asked, answer=reply, reads=len(reply), guides=True, weight=_REPLY))
    return rows


def belief_rows(model: Model, subject: str, prompts: list[Row], seed: int) -> Job[list[Row]]:
    """What the model itself says after the subject's name.

    Where it leads up to a prompt's old answer, it has put the fact in other words, and the new answer
    belongs there. The rest is what else it believes about the subject, which must stay.
    """
    old = torch.cat([model.logits([row.ids], logits_at=slice(-1, None))[0] for row in prompts]).softmax(-1).max(-1)
    opening, longest = model.encode(subject), max(len(row.answer) for row in prompts)
    length = max(0, min(_SAMPLE_TOKENS, model.network.config.context - len(opening) - longest))
    drawn, restating = [], []
    for ids, logits in decode(model, [opening] * _SAMPLES, SampleOptions(max_tokens=length, seed=seed)):
        drawn.append(ids)
        chance, which = logits.softmax(-1)[:, old.indices].minimum(old.values).max(-1)
        restating.append(which.where(chance > SURE, -1))
        yield Progress("Asking the model about the subject", len(drawn), length)
    if not drawn:
        return []

    rows = {}
    for said, restated in zip(torch.stack(drawn, 1).tolist(), torch.stack(restating, 1).tolist(), strict=True):
        end = next((n for n, token in enumerate(said) if b"\n" in model.tokenizer.token_bytes(token)), length - 1)
        at = next((n for n, which in enumerate(restated[: end + 1]) if which >= 0), None)
        if at is None:
            rows[tuple(said[:end])] = replace(subject_row(model, subject, said[:end]), belief=True)
        else:
            answer = prompts[restated[at]].answer
            rows[tuple(said[:at])] = replace(subject_row(model, subject, said[:at]), answer=answer, reads=len(answer))
    return list(rows.values())
