from pathlib import Path

from workbench.core.plugins import added
from workbench.core.storage import data_dir
from workbench.core.text.tokenizer import Tokenizer
from workbench.ui.panels.base import Panel
from workbench.ui.panels.corpus_picker import CorpusPicker
from workbench.ui.panels.results import kept_by
from workbench.ui.panels.tokenizer_files import files_to_pack, offer_file, unpacked_files
from workbench.ui.panels.tokens.bench import CURRENT_MODEL, SLOTS, Bench
from workbench.ui.panels.tokens.cost import CostPage
from workbench.ui.panels.tokens.lesson import LessonPage
from workbench.ui.panels.tokens.live import LivePage
from workbench.ui.panels.tokens.slots import Slot
from workbench.ui.panels.tokens.training import TrainingPage
from workbench.ui.panels.tokens.vocabulary import VocabularyPage
from workbench.ui.panels.tokens.why import WhyPage
from workbench.ui.state import State
from workbench.ui.widgets.basics import STRETCH, button, card, heading, hint, settings_card, tabs
from workbench.ui.widgets.columns import Columns
from workbench.ui.widgets.controls import Control, Value, filled_later, typed


class TokensPanel(Panel):
    title = "Tokens"

    def __init__(self, state: State) -> None:
        super().__init__(state)
        bench = self.bench = Bench(state, self)
        self.slots = [Slot(bench, number) for number in range(SLOTS)]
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
            self._offer(saved.parent)
        for name in added("tokenizer"):
            for box in self.slots:
                box.addItem(name, name)
        note = hint("Pick one, or type a hub name and press Enter. A vocabulary is downloaded once.")
        self._absent = hint()
        self.download = button("Download", "Download them, once.", bench.download_absent, "primary")
        settings = settings_card(
            heading("Tokenizer"),
            self.slots[0],
            heading("Beside it"),
            *self.slots[1:],
            self._absent,
            self.download,
            note,
            self.corpus,
            STRETCH,
        )
        self.set_body(Columns((settings, 19), (card(self.tabs), 81)))
        self.training.learned.connect(self._offer)
        bench.token_opened.connect(self._explain)
        bench.failed.connect(self.fail)
        bench.retried.connect(self.error.hide)
        bench.absent_changed.connect(self._offer_download)
        bench.choose(0, CURRENT_MODEL)

    def controls(self) -> dict[str, Control]:
        return {
            "page": self.tabs,
            **{f"tokenizer_{n}" if n > 1 else "tokenizer": x.as_value() for n, x in enumerate(self.slots, 1)},
            "text": Value(lambda: self.bench.text, lambda text: self.live.set_text(typed(text, str))),
            "special_tokens": self.live.special,
            "replay": self.why.text,
            "replayed_merges": self.why.merges(),
            "corpus": self.lesson.corpus,
            "spell": self.lesson.word,
            "merges": filled_later(self.lesson.slider),
            "kind": self.training.kind,
            "size": self.training.vocab_size,
            "search": self.vocabulary.search,
            "sort_by": self.vocabulary.order,
        }

    def has_any_job(self) -> bool:
        return self.bench.is_busy("replay", "lesson")

    def results(self) -> dict[str, Value]:
        def files() -> dict[str, Path]:
            return {name: path for x in self.slots for name, path in files_to_pack(x, [x.place]).items()}

        def take(stored: object) -> None:
            for name, path in unpacked_files(stored).items():
                self._offer(path, name)

        return {"tokenizers": Value(files, take), "compression": kept_by(self.training)}

    def _offer(self, path: str | Path, name: str = "") -> None:
        for box in self.slots:
            offer_file(box, Path(path).absolute(), name)

    def _offer_download(self) -> None:
        names = ", ".join(self.slots[n].currentText() for n in sorted(self.bench.absent))
        self._absent.setText(f"Not yet on this machine: {names}.")
        for each in (self._absent, self.download):
            each.setVisible(bool(names))

    def _explain(self, tokenizer: Tokenizer, token: int) -> None:
        self.why.open_token(tokenizer, token)
        self.tabs.setCurrentWidget(self.why)
