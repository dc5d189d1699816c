"""A report's probes and samples as rows, and all of the chosen one below them."""

from collections.abc import Sequence

from PySide6.QtWidgets import QWidget

from workbench.core.editing.findings import Probe, ProbeRow, SamplePair
from workbench.ui.widgets.basics import column, hint
from workbench.ui.widgets.table import Table


class ProbeTable(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.findings: Sequence[Probe | SamplePair] = ()
        self.table, self.detail = Table({"Group": 76, "Probe": 0, "Answer": 112, "P(new)": 88, "Result": 118}), hint()
        self.table.setAccessibleName("What the edit moved")
        self.setLayout(column((self.table, 1), self.detail, spacing=2))
        self.table.row_chosen.connect(self._explain)

    def show_findings(self, findings: Sequence[Probe | SamplePair]) -> None:
        self.findings, rows = findings, [_on_one_line(each.cells) for each in findings]
        answers = [x.before if x.before == x.after else f"{x.before} → {x.after}" for x in rows]
        self.table.set_rows(
            [(x.group, x.prompt, said, x.new, x.verdict) for x, said in zip(rows, answers, strict=True)]
        )
        self.detail.setText("Click a row to read all of it." * bool(findings))

    def _explain(self, place: int) -> None:
        x = _on_one_line(self.findings[place].cells)
        moved = f" P(old) {x.old}, P(new) {x.new}." * bool(x.new)
        self.detail.setText(f"“{x.prompt}” gave “{x.before}”, and now gives “{x.after}”.{moved} {x.verdict}")


def _on_one_line(row: ProbeRow) -> ProbeRow:
    return ProbeRow(*(cell.replace("\n", "↵") for cell in row))
