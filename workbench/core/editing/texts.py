"""The texts that an edit is fitted on. All come from the prompt and the model, none from a fact file."""

import random
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from workbench.core.editing.request import EditOptions
from workbench.core.evaluation.recall import answer_ids
from workbench.core.events import Job, Progress
from workbench.core.inspection.reference_text import reference_text
from workbench.core.model.edits import Statement
from workbench.core.model.model import Model
from workbench.core.sampling.decoding import decode
from workbench.core.sampling.options import SampleOptions
from workbench.core.text.facts import find_subject, token_at

_SENTENCE_END = re.compile(r"\b\w[^\n\\]{8,40}[.\n]\s")
_SAMPLES, _SAMPLE_TOKENS = 64, 7
_FAINT = 0.3  # of the edit: as much as the most similar other subjects read
_ONWARD = 1.0  # the KL weight of the text after the answer
SURE = 0.5  # from this probability on, the model is taken to know an answer


@dataclass(frozen=True)
class Row:
    """A text about the subject. The edit should make `answer` follow it, or with none, leave it as it is."""

    ids: list[int]
    subject_at: int  # the subject's last token
    answer: list[int]
    reads: int  # how many predictions count, from the end
    keyed: bool = False  # the subject's key is the mean over such rows
    kl_weight: float = 0.06  # of the loss that keeps a prediction as it is
    belief: bool = False  # the model's own words: what it was sure of here must stay, however long that takes
    strength: float = 1.0  # a row with less stands for another subject, and the answer should gain nothing in it

    @property
    def tail(self) -> list[int]:
        return self.ids[self.subject_at :] + self.answer[:-1]


def subject_token(model: Model, statement: Statement, prefix: str = "") -> int:
    _, end = find_subject(statement.prompt, statement.subject)
    return token_at(model.tokenizer, prefix + statement.prompt, len(prefix) + end)


def stated_row(model: Model, statement: Statement, prefix: str = "") -> Row | None:
    """The fact after a prefix, if that fits the context."""
    ids, answer = answer_ids(model, statement.prompt, statement.target)
    ids = model.encode(prefix + statement.prompt) if prefix else ids
    fits = len(ids) + len(answer) - 1 <= model.network.config.context
    return Row(ids, subject_token(model, statement, prefix), answer, len(answer), keyed=True) if fits else None


def subject_row(model: Model, subject: str, said: Sequence[int] = ()) -> Row:
    opening = model.encode(subject)
    return Row([*opening, *said], len(opening) - 1, [], len(said) + 1)


def prompt_rows(model: Model, statement: Statement, options: EditOptions) -> Job[list[Row]]:
    """The prompt alone, then after the ends of unrelated sentences, so that the key is not tied to a place."""
    prefixes, texts = [""], (yield from reference_text(model)).tolist()
    random.Random(options.seed).shuffle(texts)
    for text in texts:
        if len(prefixes) > options.preset_for(model).prefixes:
            break
        plain = model.tokenizer.decode([token for token in text if token not in model.tokenizer.added])
        prefixes += [match[0]] if (match := _SENTENCE_END.search(plain)) else []
    return [row for prefix in prefixes if (row := stated_row(model, statement, prefix))]


def edit_rows(model: Model, statements: Sequence[Statement], options: EditOptions) -> Job[list[Row]]:
    """For statements about one subject. What earlier edits said of that subject is taught again."""
    rows, firsts = [], []
    for statement in statements:
        stated = yield from prompt_rows(model, statement, options)
        rows += stated
        firsts.append(stated[0])
    subject, prompts = statements[0].subject, {each.prompt for each in statements}
    if options.preset_for(model).keeps_beliefs:
        return rows + (yield from belief_rows(model, subject, firsts, options.seed))
    earlier = {old.prompt: old for edit in model.edits if edit.on for old in edit.statements if old.subject == subject}
    kept = [stated_row(model, old) for prompt, old in earlier.items() if prompt not in prompts]
    essence = subject_row(model, subject, model.tokenizer.encode(" is a"))
    comma = model.tokenizer.encode(",")
    # Unless the text must go on as usual after the answer, the model learns to say the answer over and over.
    onward = [Row(x.ids + x.answer + comma, x.subject_at, [], 1 + len(comma), kl_weight=_ONWARD) for x in firsts]
    onward = [row for row in onward if len(row.ids) <= model.network.config.context]
    faint = [replace(row, keyed=False, strength=_FAINT) for row in firsts]
    return [*rows, *(replace(row, keyed=False) for row in kept if row), replace(essence, reads=1), *faint, *onward]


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
