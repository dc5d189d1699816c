"""The open model's notes, so that a noted unit is marked wherever it is listed."""

from workbench.core.model.sites import Unit

MARK = "✎"
notes: dict[Unit, str] = {}


class About(str):
    """A table's cell that is about a unit, and says more than its name."""

    unit: Unit | None

    def __new__(cls, text: str, unit: Unit | None) -> "About":
        about = super().__new__(cls, text)
        about.unit = unit
        return about


def note_on(cell: object) -> str:
    unit = cell.unit if isinstance(cell, About) else cell
    return notes.get(unit, "") if isinstance(unit, Unit) else ""


def marked(cell: object) -> str:
    return f"{cell} {MARK}" if note_on(cell) else str(cell)
