"""Finding neurons and features by what they fire on, or by what they promote."""

from collections.abc import Callable
from functools import partial

from PySide6.QtWidgets import QLineEdit, QPlainTextEdit, QWidget

from workbench import core
from workbench.core.inspection.views import Neuron
from workbench.core.model.sites import Kind
from workbench.ui.panels.base import ModelPanel
from workbench.ui.theme import theme
from workbench.ui.widgets.basics import Shown, choice, column, exact_text, hint, holder, row
from workbench.ui.widgets.table import Table

COLUMNS = {"Unit": 92, "Score": 50, "Fires": 0, "Promotes": 0}
_WAYS = "fire on a phrase", "tell texts apart", "promote a word"


def cells(neuron: Neuron, turned: bool = False) -> tuple[object, ...]:
    """A negative coefficient turns a value round, so that it promotes what it would suppress."""
    raised = neuron.suppresses if turned else neuron.promotes
    fires = neuron.fires.replace("on varied tokens, such as", "on")
    return (
        neuron.unit,
        Shown(neuron.score, ".2g" if neuron.score < 10 else ".0f"),
        fires,
        " ".join(x for x, _ in raised[:6]),
    )


class SearchPage(QWidget):
    def __init__(self, panel: ModelPanel, kind: Callable[[], Kind]) -> None:
        super().__init__()
        self._panel, self._kind = panel, kind
        self.way, self.words = choice("Find the units that do this.", *_WAYS), QLineEdit(placeholderText="Try Paris")
        self.way.setMinimumContentsLength(13)
        self.words.setToolTip("A phrase to fire on, or a word to promote.")
        self.having, self.lacking = (
            QPlainTextEdit(placeholderText=f"Texts that {each} the concept, one on a line", tabChangesFocus=True)
            for each in ("have", "lack")
        )
        self._sets, self.caption, self.table = holder(row(self.having, self.lacking)), hint(), Table(COLUMNS)
        self._sets.setMaximumHeight(theme.px(110))
        self.setLayout(column(row(self.way, (self.words, 1)), self._sets, self.caption, (self.table, 1)))
        for box in (self.having, self.lacking):
            box.setToolTip("Texts that are alike but for the concept work best.")
        for signal in (self.way.currentIndexChanged, *(x.textChanged for x in (self.words, self.having, self.lacking))):
            signal.connect(self.search)
        self.table.row_chosen.connect(lambda place: panel.state.select_unit(self.table.rows[place][0]))
        self._sets.hide()

    def search(self) -> None:
        state, way, words = self._panel.state, self.way.currentIndex(), self.words.text()
        having, lacking = (exact_text(each).splitlines() for each in (self.having, self.lacking))
        self._sets.setVisible(way == 1)
        self.words.setEnabled(way != 1)
        if not (state.model and ("".join(having) if way == 1 else words).strip()):
            self._panel.cancel_job("search")
            self._show("", [])
        elif way == 2:
            work = partial(core.promoters, state.model, state.asked, words, state.selection.token, self._kind())
            self._panel.look_aside(
                "search", work, lambda x: self._show(f"Values that point to “{x[0]}”, by cosine", x[1])
            )
        else:
            texts = (having, lacking) if way else ([words], [])
            against = "the others" if "".join(texts[1]).strip() else "ordinary text"
            caption = f"How far each fires above {against}, in standard deviations"
            search = partial(core.search_units, state.model, texts[0], texts[1], self._kind())
            self._panel.look_aside("search", search, partial(self._show, caption))

    def _show(self, caption: str, found: list[Neuron]) -> None:
        self.caption.setText(caption)
        self.table.setAccessibleName(caption)
        self.table.set_rows(list(map(cells, found)))
        self.table.clearSelection()
        if (unit := self._panel.state.selection.unit) in (units := [each.unit for each in found]):
            self.table.selectRow(units.index(unit))
