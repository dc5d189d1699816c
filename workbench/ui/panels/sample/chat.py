"""A conversation with a model that has a chat template."""

from collections.abc import Callable
from typing import Any

from PySide6.QtCore import QTimer
from PySide6.QtGui import QTextCharFormat, QTextCursor
from PySide6.QtWidgets import QLineEdit, QTextEdit, QWidget

from workbench import core
from workbench.core.errors import WorkbenchError
from workbench.core.lessons.origin import Origin
from workbench.core.sampling.options import Drawn, Sample, SampleOptions
from workbench.core.text.chat import chat_ids, chat_text, template_of
from workbench.ui.panels.base import ModelPanel
from workbench.ui.panels.results import from_plain, to_plain
from workbench.ui.panels.sample.text import CATCH_UP_MILLISECONDS, chip_of
from workbench.ui.theme import theme
from workbench.ui.widgets.basics import button, column, hint, row, tabs
from workbench.ui.widgets.controls import typed
from workbench.ui.widgets.token_strip import Chip, TokenStrip

_NO_TEMPLATE = "This model has no chat template. Open one that has, such as SmolLM2-135M-Instruct, or tune one."


class ChatPage(QWidget):
    def __init__(self, panel: ModelPanel, options: Callable[[], SampleOptions]) -> None:
        super().__init__()
        self._options = options
        self._panel = panel
        self.messages: list[dict[str, str]] = []
        self._speaker = ""  # the title of the model that gave the last answer
        self._reply: list[int] = []
        self._unshown: list[Chip] = []
        self._catch_up = QTimer(self, singleShot=True, interval=CATCH_UP_MILLISECONDS)
        self._catch_up.timeout.connect(self._write)
        self.system = QLineEdit(placeholderText="System message (the template's own)")
        self.message = QLineEdit(placeholderText="Your message")
        self.transcript, self.sent, self.note = QTextEdit(readOnly=True), TokenStrip(break_lines=True), hint()
        self.send = button("Send", "Send your message.", panel.guarded(self.start))
        clear = button("New chat", "Forget this conversation.", self._clear, "quiet")
        self.inspect = button(
            "Inspect", "Make this conversation the prompt of every panel.", panel.guarded(self._inspect), "quiet"
        )
        self.sent.setAccessibleName("The conversation's exact tokens")
        self.views = tabs(Conversation=self.transcript, Exact_tokens=self.sent)
        self.setLayout(
            column(
                row((self.system, 1), self.inspect, clear),
                (self.views, 1),
                self.note,
                row((self.message, 1), self.send),
            )
        )
        self.message.returnPressed.connect(self.send.click)

    def follow(self, model: core.Model) -> None:
        able = template_of(model.tokenizer) is not None
        self.send.setEnabled(able)
        self.inspect.setEnabled(able)
        by_other = self.messages and self._speaker != model.title
        earlier = f"The last answer was by {self._speaker}. " if by_other else ""
        self.note.setText(earlier + _NO_TEMPLATE * (not able))

    def origin(self) -> Origin:
        return Origin(self._speaker)

    def stored(self) -> Any:
        said = [(each["role"], each["content"]) for each in self.messages]
        return to_plain({"by": self._speaker, "messages": said, "tokens": self.sent.chips}) if said else {}

    def restore(self, stored: dict[str, Any]) -> None:
        said, chips = from_plain(stored["messages"], list[tuple[str, str]]), from_plain(stored["tokens"], list[Chip])
        self._speaker = typed(stored["by"], str)
        self._clear()
        self.messages, self._unshown = [{"role": role, "content": text} for role, text in said], chips
        self._write()
        if model := self._panel.state.model:
            self.follow(model)

    def _clear(self) -> None:
        self._panel.cancel_job("sample")
        self.messages, self._unshown = [], []
        self.sent.set_chips([])
        self._write()

    def _with_system(self, messages: list[dict[str, str]]) -> list[dict[str, str]]:
        return [{"role": "system", "content": self.system.text()}] * bool(self.system.text().strip()) + messages

    def _inspect(self) -> None:
        state = self._panel.state
        if not (state.model and self.messages):
            raise WorkbenchError("Send a message first.")
        state.set_prompt(chat_text(state.model.tokenizer, self._with_system(self.messages), reply=False), special=True)

    def start(self) -> None:
        model, options = self._panel.state.model, self._options()
        assert model
        if not self.message.text().strip():
            raise WorkbenchError("Write a message first.")
        asked = [*self.messages, {"role": "user", "content": self.message.text()}]
        ids = chat_ids(model.tokenizer, self._with_system(asked))
        self.messages, self._reply = [*asked, {"role": "assistant", "content": ""}], []
        self._unshown, self._speaker = [], model.title
        self.message.clear()
        self.sent.set_chips([Chip(model.tokenizer.label(token), f"id {token}", 0.0) for token in ids])
        self._write()
        watch = self._panel.state.noting_engine(lambda event: self._add(event, model))
        self._panel.submit("sample", lambda: core.sample(model, ids, options), self._finish, on_event=watch)

    def _add(self, event: object, model: core.Model) -> None:
        if isinstance(event, Drawn) and not event.row:
            self._reply += [event.token.id] * (event.token.id not in model.end_ids)
            self.messages[-1]["content"] = model.tokenizer.decode(self._reply)
            self._unshown.append(chip_of(event))
            if not self._catch_up.isActive():
                self._catch_up.start()

    def _finish(self, result: Sample) -> None:
        self.messages[-1]["content"] = result.text
        cut = "" if result.ended else " The answer was cut off: raise Tokens for longer ones."
        slid = " The conversation outgrew the context, so its start was dropped." * result.window_slid
        self.note.setText(f"{result.tokens_per_second:,.0f} tokens per second on {result.engine}.{cut}{slid}")
        self._write()

    def _write(self) -> None:
        self.sent.extend(self._unshown)
        self._unshown = []
        self.transcript.clear()
        cursor, name = QTextCursor(self.transcript.document()), QTextCharFormat()
        name.setFontWeight(600)
        name.setForeground(theme.color("accent"))
        for message in self.messages:
            cursor.insertText(f"{message['role'].capitalize()}\n", name)
            cursor.insertText(f"{message['content']}\n\n", QTextCharFormat())
        self.transcript.setTextCursor(cursor)
