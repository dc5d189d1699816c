"""The Patching and Paths pages: maps of effects, beside the largest ones."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from PySide6.QtCore import Signal

from workbench import core
from workbench.core.circuits.views import INPUTS, PATCHED, Effect, Effects, Part, Paths
from workbench.ui.noted import About
from workbench.ui.panels.circuits.page import Page
from workbench.ui.panels.head_picker import HeadPicker
from workbench.ui.widgets.basics import STRETCH, Shown, button, choice, column, heading, hint, holder, label, row
from workbench.ui.widgets.columns import Columns
from workbench.ui.widgets.grid_map import GridMap
from workbench.ui.widgets.table import Table

_LISTED = 60
_WHAT = "A head's output, query, key, value or pattern at all tokens; a whole layer at one token; or single neurons."
_DIRECTIONS = "contrast into prompt", "prompt into contrast"
_READING = (
    "Orange parts carry the answer: taken from {}, they lower its lead. Blue ones work against it.",
    "Blue parts carry the answer: restored in {}, they raise its lead. Orange ones work against it.",
)


def _cell(effect: Effect) -> Shown:
    has_interval = not math.isnan(effect.margin)
    text = f"{'≈ ' * (not effect.exact)}{effect.value:+.2f}" + f" ± {effect.margin:.2f}" * has_interval
    shown = Shown(effect.value, text=text)
    if has_interval:
        vars(shown)["interval"] = effect.value - effect.margin, effect.value + effect.margin
    return shown


class EffectsPage(Page):
    def __init__(self, *shared: Any) -> None:
        super().__init__(*shared)
        self.listed: list[Effect] = []
        self.chosen: Part | None = None
        self.direction = choice("Noising finds what is needed, and denoising what is enough.", *_DIRECTIONS)
        self.direction.setMinimumContentsLength(len(_DIRECTIONS[0]) - 3)
        self.table, self.caption, self.status = Table({"Part": 0, "Change": 0, "Found": 62}), hint(), label("", "muted")
        self.table.setAccessibleName("The parts whose patch changes the answer most")
        self.open_chosen = button("Open", "Open the chosen part's page.", lambda: self.open(self.chosen))
        self.direction.currentIndexChanged.connect(self.invalidate)
        self.table.row_chosen.connect(lambda place: self.choose(self.listed[place].part))
        self.table.doubleClicked.connect(lambda index: self.open(self.listed[index.row()].part))

    @property
    def denoising(self) -> bool:
        return bool(self.direction.currentIndex())

    def choose(self, part: Part | None) -> None:
        self.chosen = part
        self.open_chosen.setEnabled(part is not None)
        self.open_chosen.setText(f"Open {part.name}" if part else "Open")
        rows = [place for place, each in enumerate(self.listed) if each.part == part]
        if not rows:
            self.table.clearSelection()
        elif self.table.currentIndex().row() not in rows or not self.table.selectedIndexes():
            self.table.selectRow(rows[0])

    def list_effects(self, ranked: list[Effect], maps: tuple[Effects, ...], name: Callable[[Effect], str]) -> None:
        first, pending = maps[0], sum(each.pending for each in maps)
        self.listed = ranked[:_LISTED]
        self.table.set_rows(
            [(About(name(x), x.part.unit), _cell(x), "exactly" if x.exact else "estimate") for x in self.listed]
        )
        self.caption.setText(_READING[first.denoising].format(first.outset.against))
        self.status.setText(
            f"{pending:,} of these are estimates, by the gradient" if pending else f"Exact, in {first.seconds:.2f} s"
        )
        self.form.show_outset(first.outset, self.remark)


class PatchingPage(EffectsPage):
    paths_wanted = Signal()

    def __init__(self, *shared: Any) -> None:
        super().__init__(*shared)
        self.by, self.map = choice(_WHAT, *PATCHED), GridMap(signed=True)
        self.by.setMinimumContentsLength(10)
        self.paths = button("Paths into it", "See which earlier parts feed the chosen head.", self.paths_wanted.emit)
        side = holder(column((self.table, 1), row(self.open_chosen, self.paths, STRETCH)))
        body = Columns((holder(column((self.map, 1), self.caption)), 68), (side, 32))
        self.set_body(body, label("Patch"), self.by, self.direction, STRETCH, self.status)
        self.by.currentIndexChanged.connect(self.invalidate)
        self.map.cell_chosen.connect(
            lambda layer, column: self.choose(self.result and self.result.parts[layer][column])
        )
        self.choose(None)

    def work(self, model: core.Model) -> Callable[[], Any]:
        return partial(core.patch_effects, model, self.form.behavior(), self.by.currentText(), self.denoising)

    def flags(self) -> tuple[list[object], dict[str, Any]] | None:
        asked = self.form.command()
        return asked and (asked[0], asked[1] | {"by": self.by.currentText(), "denoise": self.denoising})

    def draw(self, result: Effects) -> None:
        labels = result.outset.tokens.labels
        self.map.show_grid(result.grid)
        self.map.setAccessibleName(f"Patching {self.by.currentText()}, {self.direction.currentText()}")
        self.list_effects(
            result.ranked,
            (result,),
            lambda x: x.part.name if x.part.position is None else f"L{x.part.layer} at {labels[x.part.position]}",
        )
        self._mark(self.chosen)

    def choose(self, part: Part | None) -> None:
        self.select(part)
        self._mark(part)

    def _mark(self, part: Part | None) -> None:
        if part and not (self.result and part in self.result.parts[min(part.layer, len(self.result.parts) - 1)]):
            part = None
        super().choose(part)
        self.paths.setEnabled(bool(part and part.kind == "head"))
        self.map.mark(*((part.layer, self.result.parts[part.layer].index(part)) if part else (-9, -9)))


class PathsPage(EffectsPage):
    def __init__(self, *shared: Any) -> None:
        super().__init__(*shared)
        self.picker, self.maps = HeadPicker(self.state, "Into", self.invalidate), [GridMap(signed=True) for _ in INPUTS]
        titled = ((column(heading(f"Its {name}"), (each, 1)), 1) for name, each in zip(INPUTS, self.maps, strict=True))
        self.follow = button("Follow", "See what feeds the chosen head in its turn.", lambda: self.select(self.chosen))
        side = holder(column((self.table, 1), row(self.open_chosen, self.follow, STRETCH)))
        body = Columns((holder(column((row(*titled), 1), self.caption)), 72), (side, 28))
        self.set_body(body, self.picker, self.direction, STRETCH, self.status)
        for name, each in zip(INPUTS, self.maps, strict=True):
            each.setAccessibleName(f"Paths into the head's {name}")
            each.cell_chosen.connect(
                lambda layer, column: self.choose(self.result and self.result.query.parts[layer][column])
            )
        self.choose(None)

    def choose(self, part: Part | None) -> None:
        super().choose(part)
        self.follow.setEnabled(bool(part and part.kind == "head"))
        for each in self.maps:
            each.mark(
                *((part.layer, self.result.query.parts[part.layer].index(part)) if part and self.result else (-9, -9))
            )

    def work(self, model: core.Model) -> Callable[[], Any]:
        self.choose(None)
        return partial(core.path_effects, model, self.form.behavior(), self.picker.head, self.denoising)

    def flags(self) -> tuple[list[object], dict[str, Any]] | None:
        asked = self.form.command()
        return asked and (asked[0], asked[1] | {"into": self.picker.head, "denoise": self.denoising})

    def draw(self, result: Paths) -> None:
        grids = [each.grid for each in result.inputs]
        for shown, grid in zip(self.maps, grids, strict=True):
            shown.show_grid(grid, max(each.top for each in grids), with_bar=shown is self.maps[-1])
        self.list_effects(result.ranked, result.inputs, lambda x: f"{x.part.name} → {x.by}")
        self.choose(self.chosen)
