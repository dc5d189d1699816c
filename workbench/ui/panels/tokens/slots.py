"""A box that chooses one of the tokenizers on show."""

import re
from pathlib import Path

from PySide6.QtWidgets import QComboBox, QFileDialog

from workbench.ui.panels.tokenizer_files import offer_file
from workbench.ui.panels.tokens.bench import CHARACTERS, CURRENT_MODEL, Bench
from workbench.ui.widgets.controls import NotOfferedError, Value, place_among, typed

_FILE = "A file…"
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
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


def _is_hub_name(name: str) -> bool:
    return bool(_HUB_NAME.fullmatch(name)) and len(name) < 200 and not Path(name).exists()


class Slot(QComboBox):
    """Each entry's data is the name that opens it."""

    def __init__(self, bench: Bench, number: int) -> None:
        super().__init__(minimumContentsLength=8, editable=True, insertPolicy=QComboBox.InsertPolicy.InsertAtBottom)
        self._bench, self._number = bench, number
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.setToolTip("A hub name, a folder or a tokenizer file. With no model open, Current model means bytes.")
        self.setCompleter(None)  # type: ignore[arg-type]
        for text, name in [("None", ""), *_OFFERED.items(), (_FILE, _FILE)][number == 0 :]:
            self.addItem(text, name)
        self.activated.connect(self._choose)

    @property
    def place(self) -> int:
        """Of the entry in use, whatever has been typed since."""
        return max(0, self.findData(self._bench.names[self._number]))

    def _choose(self, place: int) -> None:
        name = self.itemData(place)
        if name == _FILE:
            name = QFileDialog.getOpenFileName(self, "Tokenizer", "", "Tokenizers (*.json *.tiktoken)")[0]
            name = self._list_file(name) if name else self._bench.names[self._number]
        elif name is None and _is_hub_name(name := self.itemText(place).strip()):
            self.setItemData(place, name)
        elif name and self.itemData(place) is None:
            self.removeItem(place)
            name = self._list_file(name)
        self.setCurrentIndex(max(0, self.findData(name)))
        self._bench.retried.emit()
        self._bench.choose(self._number, name)

    def _list_file(self, name: str) -> str:
        path = Path(name).expanduser().absolute()
        offer_file(self, path)
        return str(path)

    def as_value(self) -> Value:
        return Value(lambda: self.itemText(self.place), self._restore, self)

    def _restore(self, value: object) -> None:
        places = [n for n in range(self.count()) if self.itemData(n) != _FILE]
        try:
            place = places[place_among([self.itemText(n) for n in places], value)]
        except NotOfferedError as error:
            if (place := self.findData(name := typed(value, str))) not in places:
                if not _is_hub_name(name):
                    raise ValueError(f"{error}, or give a hub name") from None
                self.addItem(name, name)
                place = self.count() - 1
        self.setCurrentIndex(place)
        self._bench.choose(self._number, self.itemData(place), may_download=False)
