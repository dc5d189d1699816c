"""The rank-one update itself: its key, the value before and after, and which other keys read it."""

from collections.abc import Callable

import numpy as np
from PySide6.QtWidgets import QWidget

from workbench.core.editing.findings import UpdateView
from workbench.core.lessons.origin import Origin
from workbench.ui.widgets.bars import Bars
from workbench.ui.widgets.basics import column, hint, label, row
from workbench.ui.widgets.curves import Curve, CurvePlot
from workbench.ui.widgets.table import Table

_INVITATION = "After a rank-one edit, this page draws what was added to the layer."


class UpdatePage(QWidget):
    def __init__(self, origin: Callable[[], Origin]) -> None:
        super().__init__()
        self.origin = origin
        self.caption = label(wrap=True)
        self.key, self.value = CurvePlot("neuron", "key", legend=False), CurvePlot("dimension", "value")
        self.subjects, self.tokens = Bars("{:.0%}".format), Bars("{:.0%}".format)
        readers = {"Share that subjects read": self.subjects, "Greatest in other text": self.tokens}
        shares = row(*((column(hint(title), (bars, 1)), 1) for title, bars in readers.items()))
        self.memories = Table({"Neuron": 0, "Change": 0})
        self.memories.setToolTip(
            "The neurons whose value changed most, as a share of its length. Click one to open it."
        )
        self.key.setAccessibleName("The edit's key")
        self.value.setAccessibleName("The value, before and after the edit")
        self.subjects.setAccessibleName("The share of the edit that each subject reads")
        self.tokens.setAccessibleName("The greatest shares of the edit in other text")
        self.memories.setAccessibleName("The neurons whose value changed most")
        shares.addWidget(self.memories, 1)
        self.setLayout(column(self.caption, (row((self.key, 1), (self.value, 1)), 1), (shares, 1)))
        self.show_update(None)

    def show_update(self, view: UpdateView | None) -> None:
        self.subjects.set_values(view.subjects if view else [], marked=view.subjects[0][0] if view else None)
        self.tokens.set_values((text.replace("\n", "↵"), share) for text, share in (view.tokens if view else []))
        if view is None:
            self.caption.setText(_INVITATION)
            self.key.set_curves([])
            self.value.set_curves([])
            return
        before, after = (float(np.linalg.norm(each)) for each in (view.value_before, view.value_after))
        self.caption.setText(
            f"The key is how layer {view.layer}'s neurons fire at the end of “{view.subjects[0][0]}”. The value is "
            f"what the layer then adds to the residual: its length went from {before:.3g} to {after:.3g}. "
            "Every other key gets a share of the same change."
        )
        self.key.set_curves([Curve("key", np.arange(len(view.key)), view.key)])
        places = np.arange(len(view.value_after))
        self.value.set_curves([Curve("after", places, view.value_after), Curve("before", places, view.value_before, 1)])
