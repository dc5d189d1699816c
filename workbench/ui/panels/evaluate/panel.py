from workbench import core
from workbench.core.model.abilities import Ability
from workbench.ui.panels.base import ModelPanel
from workbench.ui.panels.evaluate.task_page import TaskPage
from workbench.ui.panels.evaluate.text_page import TextPage
from workbench.ui.panels.results import kept_by
from workbench.ui.state import State
from workbench.ui.widgets.basics import tabs
from workbench.ui.widgets.controls import Control, Value


class EvaluatePanel(ModelPanel):
    """A result is a record of one model, and names it, so it stays when the model moves on."""

    title, needs = "Evaluate", (Ability.CAUSAL,)

    def __init__(self, state: State) -> None:
        super().__init__(state)
        self.task, self.text = TaskPage(self), TextPage(self)
        self.pages = tabs(Tasks=self.task, Text_and_compression=self.text)
        self.set_body(self.pages)

    def refresh(self, model: core.Model) -> None:
        self.task.form.follow(model.run_folder)
        self.text.follow()
        self.reveal()

    def controls(self) -> dict[str, Control]:
        return {
            "page": self.pages,
            "view": self.task.views,
            "task": self.task.form.form,
            "problems": self.task.form.sets,
            "template": self.task.form.template,
            "against": self.task.other.as_value(),
            "text": self.text.form,
        }

    def results(self) -> dict[str, Value]:
        return {"task": kept_by(self.task), "text": kept_by(self.text)}
