"""The strip above the panels: the model, the prompt, its tokens, and what comes next."""

from PySide6.QtCore import QEvent, QSignalBlocker, Qt
from PySide6.QtWidgets import QCheckBox, QFrame, QPlainTextEdit

from workbench import core
from workbench.core.inspection.views import Prediction
from workbench.core.lessons.origin import Origin
from workbench.ui.fonts import missing_fonts
from workbench.ui.intervention_chips import InterventionChips
from workbench.ui.state import State
from workbench.ui.theme import GAP, PAD, SMALL, theme
from workbench.ui.widgets.basics import choice, column, exact_text, label, percent, row
from workbench.ui.widgets.token_strip import Chip, TokenStrip

_CANDIDATES = 4


class Header(QFrame):
    def __init__(self, state: State) -> None:
        super().__init__()
        self.setObjectName("card")
        self._state = state
        self.prediction: Prediction | None = None
        self.prompt = QPlainTextEdit(placeholderText="Type a prompt. Every panel follows it.", tabChangesFocus=True)
        self.prompt.setObjectName("prompt")
        self.prompt.document().setDocumentMargin(0)
        # Wrapped text can overhang by a few pixels, and the two bars would then summon each other without end.
        self.prompt.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.models = choice("The model that every panel looks at. Open others from the Model menu.")
        self.models.setPlaceholderText("No model yet")
        self.tokens, self.next = TokenStrip(lines=1), TokenStrip(lines=1, arrows_choose=False)
        self.next.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.tokens.most_lines = 2
        self.tokens.setAccessibleName("The prompt's tokens")
        self.next.setAccessibleName("The likeliest next tokens")
        self.note = label("", "muted", wrap=True)
        self.note.hide()
        self.special = QCheckBox("Special tokens")
        self.special.setToolTip("Read <|endoftext|> and the like in the prompt as the tokens that they name.")
        self.interventions = InterventionChips(state)
        layout = column(
            row((self.prompt, 65), (row(self.special, (self.models, 1)), 35), spacing=PAD),
            row((self.tokens, 65), (row(label("next", "muted"), (self.next, 1)), 35), spacing=PAD),
            self.note,
            self.interventions,
            margin=GAP,
            spacing=GAP - SMALL // 2,
        )
        self.setLayout(layout)
        self.prompt.textChanged.connect(lambda: state.set_prompt(exact_text(self.prompt)))
        self.prompt.document().documentLayout().documentSizeChanged.connect(self._fit_prompt)
        self.special.toggled.connect(lambda on: state.set_prompt(state.prompt, on))
        self.models.activated.connect(lambda index: state.show(state.models[index]))
        self.tokens.chosen.connect(lambda token: state.select(token=token))
        self.next.chosen.connect(self._append)
        state.prompt_changed.connect(self._follow_prompt)
        state.model_changed.connect(self._predict)
        state.models_changed.connect(self._list_models)
        state.selection_changed.connect(lambda: self.tokens.select(state.selection.token))
        self._fit_prompt()

    def origin(self) -> Origin:
        return Origin(self._state.model.title if self._state.model else "", self._state.prompt)

    def changeEvent(self, event: QEvent) -> None:
        if event.type() == QEvent.Type.StyleChange and self.layout():
            self._fit_prompt()
        super().changeEvent(event)

    def _fit_prompt(self) -> None:
        lines = min(3, max(1, self.prompt.document().lineCount()))
        self.prompt.ensurePolished()
        self.prompt.setFixedHeight(lines * self.prompt.fontMetrics().lineSpacing() + theme.px(13))

    def _list_models(self) -> None:
        state, titles = self._state, [model.title for model in self._state.models]
        if len(titles) != self.models.count():
            self.models.clear()
            self.models.addItems(titles)
        for index, title in enumerate(titles):  # in place, so that a snapshot does not close the open list
            self.models.setItemText(index, title)
        if not self.models.view().isVisible():
            self.models.setCurrentIndex(state.models.index(state.model) if state.model else -1)

    def _follow_prompt(self) -> None:
        if exact_text(self.prompt) != self._state.prompt:
            with QSignalBlocker(self.prompt):
                self.prompt.selectAll()
                self.prompt.insertPlainText(self._state.prompt)  # unlike setPlainText, this can be undone
        self.special.setChecked(self._state.special)
        self._predict()

    def _append(self, place: int) -> None:
        if self.prediction:
            self._state.append_token(self.prediction.likeliest[place].id)

    def _predict(self) -> None:
        model, prompt, bridge = self._state.model, self._state.asked, self._state.bridge
        self.prediction = None
        if model:
            bridge.submit("predict", lambda: core.predict(model, prompt), self._show, self._clear, on_stop=self._clear)
        else:
            bridge.cancel("predict")
            self._clear()

    def _clear(self, message: str = "") -> None:
        self.tokens.set_chips([])
        self.next.set_chips([])
        self._tell(message)

    def _tell(self, message: str) -> None:
        message = f"{message} {missing_fonts(self._state.prompt)}".strip()
        self.note.setText(message)
        self.note.setVisible(bool(message))

    def _show(self, prediction: Prediction) -> None:
        self.prediction = prediction
        pairs = zip(prediction.labels, prediction.ids, strict=True)
        self.tokens.set_chips([Chip(text, f"{text}  id {token}") for text, token in pairs], self._state.selection.token)
        self.next.set_chips(
            [
                Chip(
                    f"{each.label}  {percent(each.probability)}",
                    "Click to add it to the prompt.",
                    each.probability,
                )
                for each in prediction.likeliest[:_CANDIDATES]
            ]
        )
        left_out = f"The first {prediction.dropped:,} tokens are left out: the last {len(prediction.ids):,} are read."
        self._tell(left_out if prediction.dropped else "")
