from dataclasses import replace
from typing import Any

from PySide6.QtWidgets import QLineEdit

from workbench import WorkbenchError
from workbench.panels import (
    STRETCH,
    Columns,
    Control,
    CorpusPicker,
    ModelPanel,
    Origin,
    State,
    Table,
    button,
    card,
    choice,
    heading,
    hint,
    settings_card,
)
from workbench.plugins import Job

from .spaces import KINDS, Space, model_space, word2vec_space
from .word_map import WordMap

_MODEL = "the model"
_UNTRAINED = "Press Train word2vec."


class EmbeddingsPanel(ModelPanel):
    title = "Embeddings"

    def __init__(self, state: State) -> None:
        super().__init__(state)
        self.spaces: dict[str, Space] = {}
        self._network: object = None
        self.query = QLineEdit()
        self.query.setToolTip("A word, or a sum of words with spaces around each sign.")
        self.train = button("Train word2vec", "Learn skip-gram and CBOW vectors on the corpus.", self._train)
        self.mapped, self.map = choice("Whose vectors are mapped.", _MODEL, *KINDS), WordMap()
        self.tables = {name: Table({f"By {name}": 0, "Cosine": 60}) for name in (_MODEL, *KINDS)}
        self.note = hint()
        settings = settings_card(
            *(heading("Word or analogy"), self.query, self.note, heading("Map of"), self.mapped),
            *(CorpusPicker(state), self.train, STRETCH),
        )
        self.set_body(Columns((settings, 20), (card((self.map, 1)), 56), (card(*self.tables.values()), 24)))
        self.query.textChanged.connect(self._ask)
        self.mapped.currentIndexChanged.connect(self._ask)
        self.map.chosen.connect(self.query.setText)
        for table in self.tables.values():
            table.activated.connect(lambda index, table=table: self.query.setText(table.rows[index.row()][0]))

    def controls(self) -> dict[str, Control]:
        return {"word": self.query, "map_of": self.mapped}

    def origin(self) -> Origin:
        return replace(super().origin(), prompt="")

    def refresh(self, model: Any) -> None:
        def work() -> Space:
            space = model_space(model)
            space.plane  # noqa: B018  (made here, off the window's thread)
            return space

        def arrived(space: Space) -> None:
            self._network, self.spaces[_MODEL] = model.network, space
            self.query.setPlaceholderText(space.example())
            self._ask()

        if model.network is self._network:  # edits leave the embeddings alone
            self.cancel_job("picture")
            self.reveal()
        else:
            self.look(work, arrived)

    def forget(self) -> None:
        self._network = None
        self.spaces.pop(_MODEL, None)
        self._ask()

    def _train(self) -> None:
        corpus = self.state.corpus

        def work() -> Job[dict[str, Space]]:
            spaces = {}
            for kind in KINDS:
                spaces[kind] = yield from word2vec_space(corpus, kind)
            return spaces

        def arrived(spaces: dict[str, Space]) -> None:
            self.spaces |= spaces
            self._ask()

        self.submit("word2vec", work, arrived, worker="text")

    def _ask(self) -> None:
        query, spaces = self.query.text().strip(), dict(self.spaces)

        def work() -> dict[str, list[tuple[int, float]] | str]:
            found: dict[str, list[tuple[int, float]] | str] = {}
            for name, space in spaces.items():
                try:
                    found[name] = space.nearest(query) if query else []
                except WorkbenchError as error:
                    found[name] = str(error)
            return found

        self.submit("neighbours", work, lambda found: self._show(query, spaces, found), worker="text")

    def _show(self, query: str, spaces: dict[str, Space], found: dict[str, list[tuple[int, float]] | str]) -> None:
        rows = {name: each for name, each in found.items() if isinstance(each, list)}
        for name, table in self.tables.items():
            table.setAccessibleName(f"Nearest to “{query}”, by {name}")
            table.set_rows([(spaces[name].labels[place], cosine) for place, cosine in rows.get(name, ())])
        mapped = self.mapped.currentText()
        marked = [place for _, place in spaces[mapped].terms(query)] if rows.get(mapped) else []
        self.map.show_space(spaces.get(mapped), marked + [place for place, _ in rows.get(mapped, ())])
        complaints = dict.fromkeys(each for each in found.values() if isinstance(each, str))
        self.note.setText(" ".join([*complaints, *[_UNTRAINED] * (mapped not in spaces)]))
