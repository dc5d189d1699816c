"""Conversations as tokens, with the places of the answers that are learned. No torch here."""

import copy
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from os.path import commonprefix

from workbench.core.errors import WorkbenchError
from workbench.core.text.chat import chat_ids, chat_text, template_of
from workbench.core.text.json_tokenizer import JsonTokenizer
from workbench.core.tuning.conversations import Conversation, said


def _shared(one: list[int], other: list[int]) -> int:
    return len(commonprefix([one, other]))  # noqa: RUF071  (ids, not paths)


def _plain_template(tokenizer: JsonTokenizer, end: int) -> str:
    """Q: and A: where the vocabulary can spell them. A turn is then a line."""
    marks = [each + tokenizer.space if tokenizer.can_spell(each) else "" for each in ("Q:", "A:")]
    start, closing = tokenizer.decode(list(tokenizer.start_ids)), tokenizer.decode([end])
    turn = f"{{{{ {{'user': {marks[0]!r}, 'assistant': {marks[1]!r}}}.get(m.role, '') + m.content }}}}"
    ending = f"{{{{ {closing!r} if m.role == 'assistant' else '\\n' }}}}"
    opening = f"{{{{ {marks[1].strip()!r} if add_generation_prompt else '' }}}}"
    return f"{start}{{% for m in messages %}}{turn}{ending}{{% endfor %}}{opening}"


class Formatter:
    """In the model's own chat template, or else a plain one that the result then carries."""

    def __init__(self, tokenizer: JsonTokenizer, end_ids: Sequence[int], chats: bool) -> None:
        self.tokenizer, self.end_ids = tokenizer, tuple(end_ids or tokenizer.end_ids)
        self.remarks: set[str] = set()
        closing = self._closing_token() if template_of(tokenizer) else []
        self._closes = bool(closing) or template_of(tokenizer) is None
        self.end_ids = tuple(dict.fromkeys((*self.end_ids, *closing)))  # a base model's own need not close a turn
        if chats:
            self.end_ids = self.end_ids or (tokenizer.line_break_id,)  # with no end token, a line break ends a turn
        self._one_line = self.end_ids == (tokenizer.line_break_id,)
        if chats and template_of(tokenizer) is None:
            self.tokenizer = copy.copy(tokenizer)
            self.tokenizer.settings = {
                **tokenizer.settings,
                "chat_template": _plain_template(tokenizer, self.end_ids[0]),
            }

    def _closing_token(self) -> list[int]:
        """The first added token after an answer, if the template writes one."""
        with suppress(WorkbenchError):
            ours, other = (self._ids(Conversation([said("user", "Q"), said("assistant", text)])) for text in "AQ")
            return [token for token in ours[_shared(ours, other) :] if self.tokenizer.added.get(token, "").strip()][:1]
        return []

    def _ids(self, talk: Conversation, turns: int | None = None, reply: bool = False) -> list[int]:
        return chat_ids(self.tokenizer, talk.messages[:turns], reply, talk.tools)

    def text(self, text: str) -> list[int]:
        return [*self.tokenizer.start_ids, *self.tokenizer.encode(text)]

    def prompt(self, talk: Conversation) -> list[int]:
        if not talk.messages:
            raise WorkbenchError("there is no prompt")
        if template_of(self.tokenizer):
            self._check_shown(talk)
            return self._ids(talk, reply=True)
        return self.text("\n".join(each["content"] for each in talk.messages))

    def conversation(self, talk: Conversation, first: int = 1) -> tuple[list[int], list[int]]:
        """Its ids up to the last answer's end token, and the places of the answers' tokens from message `first` on."""
        if self._one_line:
            talk = replace(talk, messages=[{**x, "content": " ".join(x["content"].split())} for x in talk.messages])
        self._check_shown(talk)
        whole, counted = self._ids(talk), list[int]()
        for turn, message in list(enumerate(talk.messages))[max(1, first) :]:
            if message["role"] == "assistant" and message.get("weight") != 0:
                counted += self._answer(talk, turn, whole)
        if not counted:
            raise WorkbenchError("no answer of the assistant follows a message")
        row = whole[: counted[-1] + 1]
        if row[-1] not in self.end_ids:  # or the model would never learn to stop
            return [*row, self.end_ids[0]], [*counted, len(row)]
        return row, counted

    def _answer(self, talk: Conversation, turn: int, whole: list[int]) -> range:
        asked = self._ids(talk, turn, reply=True)
        start = _shared(asked, whole)
        # They may part early: the prompt's last token can merge with the answer's first, or open a thought.
        if start < len(asked) - 1 and start < _shared(asked, self._ids(talk, turn)):
            raise WorkbenchError("the chat template rewrites earlier turns, so the answer cannot be found")
        end = next((n + 1 for n in range(start, len(whole)) if whole[n] in self.end_ids), len(whole))
        if turn + 1 < len(talk.messages) and not self._closes:  # the answer ends where the next turn begins
            end = min(end, _shared(self._ids(talk, turn + 1), whole))
        return range(start, end)

    def _check_shown(self, talk: Conversation) -> None:
        """A template may pass over tools, their calls, or a role that it does not know."""

        def text(changed: Conversation) -> str:
            return chat_text(self.tokenizer, changed.messages, False, changed.tools)

        whole = text(talk)
        if talk.tools and whole == text(replace(talk, tools=None)):
            raise WorkbenchError("the chat template cannot show tools")
        for turn, message in enumerate(talk.messages):
            if "tool_calls" in message:
                bare = {key: value for key, value in message.items() if key != "tool_calls"}
                if whole == text(replace(talk, messages=[*talk.messages[:turn], bare, *talk.messages[turn + 1 :]])):
                    raise WorkbenchError("the chat template cannot show a tool call")
            thought, _, content = message["content"].rpartition("</think>")
            if not any(each in whole for each in (content.strip(), json.dumps(content, ensure_ascii=False))):
                raise WorkbenchError(f"the chat template cannot show a message of the {message['role']}")
            thoughts = thought.replace("<think>", ""), message.get("reasoning_content"), message.get("thinking")
            if any(str(each).strip() not in whole for each in thoughts if each):
                self.remarks.add("The chat template leaves out the reasoning of some answers, so that is not learned.")
