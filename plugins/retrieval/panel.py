from dataclasses import replace
from pathlib import Path
from typing import Any

from PySide6.QtWidgets import QPlainTextEdit

from workbench.panels import (
    STRETCH,
    Columns,
    Control,
    CorpusPicker,
    Form,
    ModelPanel,
    Origin,
    State,
    Table,
    Value,
    button,
    card,
    from_plain,
    heading,
    hint,
    settings_card,
    to_plain,
)
from workbench.plugins import Job

from .answering import Answers, Index, RetrievalOptions, answer, build_index

_INVITATION = "Choose your documents, write a question as the prompt, and press Answer."


class RetrievalPanel(ModelPanel):
    title = "Retrieval"

    def __init__(self, state: State) -> None:
        super().__init__(state)
        self.result: Answers | None = None
        self._index: Index | None = None
        self._origin = Origin()  # of the result
        self.form = Form(RetrievalOptions, ["passages", "max_tokens"])
        self.start = button(
            "Answer", "Retrieve passages, and answer with and without them.", self.guarded(self._start), "primary"
        )
        self.note, self.passages = hint(_INVITATION), Table({"BM25": 56, "File": 110, "Passage": 0})
        self.passages.setAccessibleName("The passages that best match the question")
        self.prompt, self.helped, self.alone = (QPlainTextEdit(readOnly=True) for _ in range(3))
        found = card(
            heading("Passages"), self.note, (self.passages, 1), heading("The prompt they make"), (self.prompt, 2)
        )
        answers = card(heading("With the passages"), self.helped, heading("Without"), self.alone)
        settings = settings_card(CorpusPicker(state), self.start, self.form, STRETCH)
        self.set_body(Columns((settings, 20), (found, 52), (answers, 28)))
        state.corpus_changed.connect(self._forget)

    def controls(self) -> dict[str, Control]:
        return {"retrieval": self.form}

    def results(self) -> dict[str, Value]:
        return {"answers": Value(self._stored, lambda x: self._show(*from_plain(x, tuple[Origin, str, Answers])))}

    def _stored(self) -> Any:
        if not self.result:
            return {}
        passages = [(score, Path(file).name, text) for score, file, text in self.result.passages]
        return to_plain([self._origin, self.note.text(), replace(self.result, passages=passages)])

    def origin(self) -> Origin:
        return self._origin

    def _forget(self) -> None:
        self.cancel_job("retrieve")
        self._index = None

    def _start(self) -> None:
        model, corpus, question, options = self.state.model, self.state.corpus, self.state.prompt, self.form.value()
        assert model
        known, title = self._index, model.title

        def work() -> Job[tuple[Index, Answers]]:
            index = known or (yield from build_index(corpus))
            return index, (yield from answer(model, index, question, options))

        def show(result: tuple[Index, Answers]) -> None:
            self._index, found = result
            note = f"Of {len(self._index.passages):,}, {len(found.passages)} match and fit the context of {title}."
            self._show(Origin(title, question), note, found)

        self.submit("retrieve", work, show)

    def _show(self, origin: Origin, note: str, found: Answers) -> None:
        self._origin, self.result = origin, found
        self.note.setText(note)
        self.passages.set_rows(found.passages)
        for box, text in ((self.prompt, found.prompt), (self.helped, found.helped), (self.alone, found.alone)):
            box.setPlainText(text)
