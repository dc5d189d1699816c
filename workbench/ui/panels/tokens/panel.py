from functools import partial
from pathlib import Path

from PySide6.QtWidgets import QComboBox, QFileDialog

from workbench.core.plugins import added
from workbench.core.storage import data_dir
from workbench.core.text.tokenizer import Tokenizer
from workbench.ui.panels.base import Panel
from workbench.ui.panels.corpus_picker import CorpusPicker
from workbench.ui.panels.tokens.bench import CHARACTERS, CURRENT_MODEL, SLOTS, Bench
from workbench.ui.panels.tokens.cost import CostPage
from workbench.ui.panels.tokens.lesson import LessonPage
from workbench.ui.panels.tokens.live import LivePage
from workbench.ui.panels.tokens.training import TrainingPage
from workbench.ui.panels.tokens.vocabulary import VocabularyPage
from workbench.ui.panels.tokens.why import WhyPage
from workbench.ui.state import State
from workbench.ui.widgets.basics import STRETCH, card, choice, heading, hint, settings_card, tabs
from workbench.ui.widgets.columns import Columns

_FILE = "A file…"
_OFFERED = {
    CURRENT_MODEL: CURRENT_MODEL,
    "GPT-2": "gpt2",
    "cl100k (GPT-4)": "cl100k_base",
    "o200k (GPT-4o)": "o200k_base",
    "BERT (WordPiece)": "google-bert/bert-base-uncased",
    "T5 (Unigram)": "google-t5/t5-small",
    "Characters": CHARACTERS,
    "Bytes": "bytes",
}


class TokensPanel(Panel):
    title = "Tokens"

    def __init__(self, state: State) -> None:
        super().__init__(state)
        bench = self.bench = Bench(state, self)
        self.slots = [self._slot(number) for number in range(SLOTS)]
        self.live, self.why, self.lesson = LivePage(bench), WhyPage(bench), LessonPage(bench)
        self.training, self.vocabulary, self.cost = (
            TrainingPage(bench),
            VocabularyPage(bench),
            CostPage(bench),
        )
        self.corpus, self.tabs = CorpusPicker(self.state), tabs()
        for page in (self.live, self.why, self.lesson, self.training, self.vocabulary, self.cost):
            self.tabs.addTab(page, page.title)
        for saved in sorted(data_dir().glob("tokenizers/[!.]*/tokenizer.json")):
            self._offer(str(saved.parent))
        for name in added("tokenizer"):
            self._offer(name)
        note = hint("Pick one, or type a hub name and press Enter. A vocabulary is downloaded once.")
        settings = settings_card(
            heading("Tokenizer"),
            self.slots[0],
            heading("Beside it"),
            *self.slots[1:],
            note,
            self.corpus,
            STRETCH,
        )
        self.set_body(Columns((settings, 19), (card(self.tabs), 81)))
        self.training.learned.connect(self._offer)
        bench.token_opened.connect(self._explain)
        bench.failed.connect(self.fail)
        bench.retried.connect(self.error.hide)
        bench.choose(0, CURRENT_MODEL)

    def _slot(self, number: int) -> QComboBox:
        box = choice("A hub name, a folder or a tokenizer file. With no model open, Current model means bytes.")
        box.setEditable(True)
        box.setCompleter(None)  # type: ignore[arg-type]
        box.setInsertPolicy(QComboBox.InsertPolicy.InsertAtBottom)
        for text, name in [("None", ""), *_OFFERED.items(), (_FILE, _FILE)][number == 0 :]:
            box.addItem(text, name)
        box.activated.connect(partial(self._choose, number))
        return box

    def _choose(self, number: int, index: int) -> None:
        box = self.slots[number]
        name = box.itemData(index)
        self.error.hide()
        if name == _FILE:
            name = (
                QFileDialog.getOpenFileName(self, "Tokenizer", "", "Tokenizers (*.json *.tiktoken)")[0]
                or self.bench.names[number]
            )
            self._offer(name)
            box.setCurrentIndex(box.findData(name))
        self.bench.choose(number, box.itemText(index).strip() if name is None else name)

    def _offer(self, path: str) -> None:
        for box in self.slots:
            if path and box.findData(path) < 0:
                box.addItem(Path(path).name, path)

    def _explain(self, tokenizer: Tokenizer, token: int) -> None:
        self.why.open_token(tokenizer, token)
        self.tabs.setCurrentWidget(self.why)
