"""A text about a subject, as the search reads it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from os.path import commonprefix

from workbench.core.errors import WorkbenchError
from workbench.core.evaluation.recall import answer_ids
from workbench.core.model.edits import Statement
from workbench.core.model.model import Model
from workbench.core.text.chat import chat_ids
from workbench.core.text.facts import find_subject, token_at


@dataclass(frozen=True)
class Row:
    """The edit should make `answer` follow the text, or with none, leave it as it is."""

    ids: list[int]
    subject_at: int  # the subject's last token
    answer: list[int]
    reads: int  # how many predictions count, from the end
    keyed: bool = False  # the subject's key is the mean over such rows
    weight: float = 0.06  # of the loss that keeps a prediction as it is, or guides it
    belief: bool = False  # the model's own words: what it was sure of here must stay, however long that takes
    strength: float = 1.0  # a row with less stands for another subject, and the answer should gain nothing in it
    guides: bool = False  # its answer is only encouraged, and the search does not wait for it
    in_chat: bool = False

    @property
    def head(self) -> list[int]:
        return self.ids[: self.subject_at + 1]

    @property
    def tail(self) -> list[int]:
        return self.ids[self.subject_at :] + self.answer[:-1]


def around_subject(statement: Statement) -> tuple[str, str]:
    """The prompt's text before its subject, and after."""
    start, end = find_subject(statement.prompt, statement.subject)
    return statement.prompt[:start], statement.prompt[end:]


def is_another(statement: Statement, text: str) -> bool:
    """Whether a text can be told from the subject: East Germany from Germany, but not "Germany is"."""
    named = re.search(rf"(?<!\w){re.escape(statement.subject)}(?!\w)", text)
    return not named or (named.end() == len(text) and text[: named.start()].strip().casefold() not in ("", "the"))


def subject_token(model: Model, statement: Statement, prefix: str = "") -> int:
    _, end = find_subject(statement.prompt, statement.subject)
    return token_at(model.tokenizer, prefix + statement.prompt, len(prefix) + end)


def fits(model: Model, row: Row) -> bool:
    return row.subject_at + len(row.tail) <= model.network.config.context


def can_ask(model: Model, prompt: str, answer: str) -> bool:
    try:
        return bool(answer_ids(model, prompt, answer))
    except WorkbenchError:  # too long, or with a character that this model lacks
        return False


def stated_row(model: Model, statement: Statement, prefix: str = "") -> Row | None:
    """The fact after a prefix, if that fits the context."""
    ids, answer = answer_ids(model, statement.prompt, statement.target)
    ids = model.encode(prefix + statement.prompt) if prefix else ids
    row = Row(ids, subject_token(model, statement, prefix), answer, len(answer), keyed=True)
    return row if fits(model, row) else None


def subject_row(model: Model, subject: str, said: Sequence[int] = ()) -> Row:
    opening = model.encode(subject)
    return Row([*opening, *said], len(opening) - 1, [], len(said) + 1)


def asking(model: Model, question: str) -> list[int]:
    """A user's first turn in a chat, up to where the reply begins."""
    return chat_ids(model.tokenizer, [{"role": "user", "content": question}])


def chat_row(model: Model, question: str, subject: str) -> Row:
    ids, to_subject = asking(model, question), asking(model, question[: question.index(subject) + len(subject)])
    return Row(ids, len(commonprefix([ids, to_subject])) - 1, [], 1, in_chat=True)  # noqa: RUF071  (ids, not paths)
