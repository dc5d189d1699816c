"""What all panels look at: one model, one prompt, one selection."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial, reduce
from typing import Any

from PySide6.QtCore import QObject, Signal

from workbench import core
from workbench.core.errors import WorkbenchError
from workbench.core.events import Job, Notice
from workbench.core.model.sites import Unit
from workbench.core.sampling.options import EngineInUse
from workbench.core.text.corpus import Corpus
from workbench.core.text.fact_world import FACT_WORLD
from workbench.core.text.facts import Fact
from workbench.core.text.prompts import Special, as_prompt
from workbench.core.text.task_sets import is_task_run
from workbench.ui import noted
from workbench.ui.bridge import Bridge

_RECENT = 8
WITHDRAWN = "The model has changed since this edit was begun, so it was not applied. Make it again."


@dataclass(frozen=True)
class Selection:
    token: int = -1  # the last
    layer: int = 0
    head: int = 0
    neuron: int | None = None
    feature: int | None = None  # at most one of the two is selected

    @property
    def unit(self) -> Unit | None:
        if self.feature is not None:
            return Unit("feature", self.layer, self.feature)
        return None if self.neuron is None else Unit("neuron", self.layer, self.neuron)

    def token_among(self, count: int) -> int:
        return min(self.token, count - 1) % count


class State(QObject):
    """Models are immutable, so whatever was computed from `model` and `prompt` is stale exactly on a signal."""

    model_changed = Signal()
    models_changed = Signal()
    model_closed = Signal()  # whoever holds a model lets go of it, so that its memory is freed
    prompt_changed = Signal()
    answer_changed = Signal()
    selection_changed = Signal()
    notes_changed = Signal()
    features_wanted = Signal()
    comparison_wanted = Signal()
    corpus_changed = Signal()
    tokenizer_offered = Signal(str)  # a folder, for the Train panel
    fact_chosen = Signal()
    panel_wanted = Signal(str)
    example_wanted = Signal()
    opening = Signal()
    opened = Signal()  # a model, by the user's own choice
    failed = Signal(str)
    notice = Signal(str)

    def __init__(self, parent: QObject | None = None) -> None:
        super().__init__(parent)
        self.bridge = Bridge(self)
        self.models: list[core.Model] = []  # every open one, each with its edits
        self.model: core.Model | None = None
        self.prompt = ""
        self.special = False  # whether <|endoftext|> and the like in the prompt are special tokens
        self.answer = ""  # the word whose logit is being explained; empty for the likeliest
        self.selection = Selection()
        self.head_is_chosen = False  # by the user; until then Attention shows the head that matters most
        self.corpus: Corpus | str = FACT_WORLD
        self.fact: Fact | None = None  # the last one picked from a table
        self.device, self.dtype = "auto", "auto"
        self.engine = "torch"  # the one that last sampled from this model
        self.purposes: dict[str, str] = {}  # of each panel, by its title
        self.recent: list[str] = []
        self._saved: set[tuple[object, ...]] = set()

    @property
    def asked(self) -> str | Special:
        """The prompt, as a model is to read it."""
        return as_prompt(self.prompt, self.special)

    def set_prompt(self, prompt: str, special: bool | None = None) -> None:
        special = self.special if special is None else special
        if (prompt, special) != (self.prompt, self.special):
            self.prompt, self.special = prompt, special
            self.selection = replace(self.selection, token=-1)
            self.prompt_changed.emit()

    def append_token(self, token: int) -> None:
        if self.model:
            text = self.model.tokenizer.decode([token])
            self.set_prompt(
                self.prompt + text, self.special or bool(self.model.tokenizer.special_pattern.fullmatch(text))
            )

    def set_corpus(self, corpus: Corpus | str) -> None:
        self.corpus = corpus
        self.corpus_changed.emit()

    def set_answer(self, answer: str) -> None:
        if answer != self.answer:
            self.answer = answer
            self.answer_changed.emit()

    def select_unit(self, unit: Unit) -> None:
        self.select(**{"layer": unit.layer, "neuron": None, unit.kind: unit.index})

    def open_unit(self, unit: Unit) -> None:
        self.select_unit(unit)
        self.panel_wanted.emit("Attention" if unit.kind == "head" else "Memory")

    def browse_features(self) -> None:
        self.panel_wanted.emit("Memory")
        self.features_wanted.emit()

    def compare_samples(self) -> None:
        self.panel_wanted.emit("Sample")
        self.comparison_wanted.emit()

    def read_notes(self) -> None:
        noted.notes.clear()
        with suppress(WorkbenchError, OSError):  # a unit's page names the fault
            noted.notes.update(core.notes_of(self.model) if self.model else {})
        self.notes_changed.emit()

    def choose_fact(self, fact: Fact) -> None:
        self.fact = fact
        self.set_prompt(fact.prompt)
        self.fact_chosen.emit()

    def train_example(self) -> None:
        self.panel_wanted.emit("Train")
        self.example_wanted.emit()

    def train_with(self, tokenizer_folder: str) -> None:
        self.panel_wanted.emit("Train")
        self.tokenizer_offered.emit(tokenizer_folder)

    def select(self, **parts: int | None) -> None:
        self.head_is_chosen |= "head" in parts
        self.suggest(**parts)

    def suggest(self, **parts: int | None) -> None:
        """Select on the user's behalf."""
        parts = {"feature": None, **parts} if "neuron" in parts else parts
        selection = replace(self.selection, **parts)  # type: ignore[arg-type]
        if selection != self.selection:
            self.selection = selection
            self.selection_changed.emit()

    def select_within_model(self, parts: dict[str, Any]) -> None:
        """From a file, whose numbers may fit no model. What it does not name goes back to the default."""
        self.head_is_chosen = False
        if config := self.model and self.model.network.config:
            ends = {"token": 2**31, "layer": config.layers, "head": config.heads, "neuron": config.mlp_width}
            ends["feature"] = 2**31  # Memory checks it against the dictionary
            fitting = {x: parts[x] for x, end in ends.items() if type(parts.get(x)) is int and 0 <= parts[x] < end}
            self.head_is_chosen = "head" in fitting
            self.suggest(**asdict(Selection()) | fitting)

    def open(self, name: str) -> None:
        device, dtype = self.device, self.dtype
        self.opening.emit()

        def work() -> Job[tuple[core.Model, str]]:
            model = yield from core.open_model(name, device, dtype)
            return model, core.example_prompt(model)

        def show(opened: tuple[core.Model, str]) -> None:
            self.show(opened[0])
            foreign = is_task_run(opened[0].run_folder) and not opened[0].tokenizer.can_spell(self.prompt)
            self.set_prompt(opened[1] if foreign or not self.prompt else self.prompt)
            self.opened.emit()

        self.bridge.submit("open", work, show, self.failed.emit)

    def noting_engine(self, on_event: Callable[[object], None]) -> Callable[[object], None]:
        """The handler of a sample's events, with its engine named in the status bar."""

        def handle(event: object) -> None:
            if isinstance(event, EngineInUse):
                self.engine = event.label
            on_event(event)

        return handle

    def tell(self, event: object) -> None:
        if isinstance(event, Notice):
            self.notice.emit(event.text)

    def remember(self, source: str) -> None:
        self.recent = [source, *(name for name in self.recent if name != source)][:_RECENT]

    def show(self, model: core.Model) -> None:
        self.remember(model.source)
        self._switch(self.keep(model))

    def show_as_stored(self, model: core.Model) -> None:
        """With its own interventions, and not those of the model that it replaces."""
        self.show(model)
        if self.model and self.model.interventions != model.interventions:
            self._replace([self.model], self.model.with_interventions(model.interventions))

    def keep(self, model: core.Model) -> core.Model:
        """List a model in place of its earlier self: the same weights, or its source's unedited ones.

        An edited model is never displaced by other weights, so its edits stay with the weights they fit.
        Interventions pass on to the newcomer, so that they hold through a run's snapshots.
        """
        superseded = [other for other in self.models if other.network is model.network] or [
            other for other in self.models if other.source == model.source and not (other.edits or model.edits)
        ]
        earlier = superseded[0] if superseded else model
        inherits = earlier.network is model.network or not (model.own_notes or model.interventions)
        if earlier.network is model.network and earlier.dictionaries != model.dictionaries:
            model = replace(model, dictionaries=earlier.dictionaries)
        if inherits and earlier.interventions != model.interventions and earlier.network.config == model.network.config:
            own = [x.layer for x in earlier.dictionaries if x not in model.dictionaries]  # they fit no other weights
            model = model.with_interventions(reduce(type(earlier).without_dictionary, own, earlier).interventions)
        self._replace(superseded, model)
        return model

    def can_take_edit(self, base: core.Model) -> bool:
        """Whether an edit that began from `base` would lose nothing: it is still open, with the same edits.

        An unedited run may have trained on meanwhile. The edit then stands beside it, on the weights that it fits.
        """
        if same := [each for each in self.models if each.network is base.network]:
            return same[0].edits == base.edits
        return not base.edits and any(each.source == base.source and not each.edits for each in self.models)

    def take_edit(self, edited: core.Model) -> None:
        (self.keep if self.model and self.model.source != edited.source else self.show)(edited)

    def _replace(self, superseded: list[core.Model], model: core.Model) -> None:
        place = self.models.index(superseded[0]) if superseded else len(self.models)
        self.models = [other for other in self.models if other not in superseded]
        self.models.insert(place, model)
        if self.model is None or self.model in superseded:
            self._switch(model)
        self.models_changed.emit()

    def intervene(self, change: str) -> None:
        assert self.model
        self.change_interventions(partial(core.intervene, self.model, change, self.asked, self.selection.token))

    def change_interventions(self, work: Callable[[], Any]) -> None:
        """`work` gives the open model with other interventions."""

        def made(changed: core.Model) -> None:
            if self.model and (self.model.source, self.model.dictionaries) == (changed.source, changed.dictionaries):
                # It may be a newer snapshot by now.
                self._replace([self.model], self.model.with_interventions(changed.interventions))

        self.bridge.submit("intervene", work, made, self.failed.emit)

    def release(self, what: Unit | core.Intervention) -> None:
        self.bridge.cancel("intervene")
        if model := self.model:
            self._replace(
                [model],
                model.with_interventions([each for each in model.interventions if what not in (each, each.unit)]),
            )

    def take_dictionaries(self, before: core.Model, after: core.Model) -> None:
        """What `after` has gained goes to the open model with its weights, which may have been edited since."""
        same = [each for each in self.models if each.network is before.network]
        gained = [each for each in after.dictionaries if each not in before.dictionaries]
        if same:
            self._replace(same[:1], reduce(type(after).holding, gained, same[0]))
        else:
            self.notice.emit("The dictionary is saved, but the weights that it fits are no longer open.")

    def drop_dictionary(self, layer: int) -> None:
        if self.model:
            self._replace([self.model], self.model.without_dictionary(layer))

    def close_model(self) -> None:
        self.models = [other for other in self.models if other is not self.model]
        self.model_closed.emit()
        self._switch(self.models[-1] if self.models else None)

    def mark_saved(self, model: core.Model) -> None:
        self._saved.add(model.edits)
        self.models_changed.emit()

    def has_unsaved_edits(self, model: core.Model) -> bool:
        return bool(model.edits) and model.edits not in self._saved

    def _switch(self, model: core.Model | None) -> None:
        if model is self.model:
            return
        if not (model and self.model and model.network.config == self.model.network.config):
            self.selection, self.head_is_chosen = Selection(), False
        elif model.tokenizer.name != self.model.tokenizer.name:  # the prompt may have fewer tokens now
            self.selection = replace(self.selection, token=-1)
        self.model, self.engine = model, "torch"
        self.read_notes()
        self.model_changed.emit()
        self.models_changed.emit()
