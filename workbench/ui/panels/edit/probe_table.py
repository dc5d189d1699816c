"""A report's probes and samples, as rows."""

from collections.abc import Sequence

from workbench.core.editing.findings import PROBE_COLUMNS, Probe, SamplePair
from workbench.ui.widgets.table import Table


class ProbeTable(Table):
    def __init__(self) -> None:
        super().__init__(dict(zip(PROBE_COLUMNS, (76, 0, 70, 70, 88, 88, 124), strict=True)))
        self.findings: Sequence[Probe | SamplePair] = ()

    def show_findings(self, findings: Sequence[Probe | SamplePair]) -> None:
        self.findings = findings
        self.set_rows([[cell.replace("\n", "↵") for cell in each.cells] for each in findings])
