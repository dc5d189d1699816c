"""A path's report: the same prompts after each stage, the rankings, and the third stage's curves."""

from PySide6.QtWidgets import QWidget

from workbench.core.tuning.fact_feedback import WRONG
from workbench.core.tuning.stages import FIGURES, MODELS, NO_PENALTY, PPO, Answer, Report
from workbench.ui.panels.train.watcher import Watcher
from workbench.ui.panels.tune.outcome import ScorePlot
from workbench.ui.theme import theme
from workbench.ui.widgets.basics import Shown, choice, column, heading, hint, tabs
from workbench.ui.widgets.table import Table

_INVITATION = "After each stage, the same held-out prompts are asked again, and the answers appear here."
_RANKINGS = "Held-out rankings, like those that the reward model learns from. Their rewards appear after stage 2."
_CURVES = "In stage 3, the reward should rise while the KL, the distance from the model of stage 1, stays small."
_LEGEND = {PPO: "with KL penalty", NO_PENALTY: "without"}


def _number(value: float | None, form: str) -> str:
    return "" if value is None else Shown(value, form)


def _one_line(text: str) -> str:
    return text.strip().replace("\n", " ↵ ")


def _checked(answer: Answer) -> str:
    mark = "" if answer.verdict is None else "✗ " if answer.verdict == WRONG else "✓ "
    return mark + _one_line(answer.text)


class StageResults(QWidget):
    def __init__(self, watcher: Watcher) -> None:
        super().__init__()
        self.report: Report | None = None
        self.figures = Table({"After": 115} | dict.fromkeys(FIGURES, 0))
        self.answers = Table({"After": 115, "Commonest answer": 0, "Reward": 60})
        self.rankings = Table({"Ranked": 90, "Answer": 0, "Reward": 60})
        self.figures.setAccessibleName("Each model on all held-out prompts")
        self.answers.setAccessibleName("Each model's answer to one prompt")
        self.rankings.setAccessibleName("Held-out rankings, with the reward model's scores")
        self.prompt, self.remarks = choice("A prompt that is held out."), hint()
        self.reward, self.drift = (ScorePlot(watcher, score, _LEGEND) for score in ("reward", "KL"))
        self.pages = tabs(
            Answers=column(
                self.prompt, (self.answers, 1), heading("On all held-out prompts"), (self.figures, 1), self.remarks
            ),
            Rankings=column(hint(_RANKINGS), (self.rankings, 1)),
            Reward_and_KL=column(hint(_CURVES), (self.reward, 100), (self.drift, 100), None),
        )
        for table in (self.figures, self.answers):
            table.setMinimumHeight(theme.px(24 * len(MODELS) + 32))
        self.setLayout(column(self.pages))
        self.prompt.currentIndexChanged.connect(self._show_answers)
        self.set_report(None)

    def set_report(self, report: Report | None) -> None:
        self.report, place = report, max(0, self.prompt.currentIndex())
        self.prompt.clear()
        self.prompt.addItems([_one_line(each) for each in report.prompts] if report else [])
        self.prompt.setCurrentIndex(min(place, self.prompt.count() - 1))
        self.prompt.setEnabled(report is not None)
        self.remarks.setText(" ".join(report.remarks) if report else _INVITATION)
        results = report.results if report else {}
        self.figures.set_rows([(MODELS[name], *(_number(*x) for x in each.figures)) for name, each in results.items()])
        rows = []
        for ranking in report.rankings if report else []:
            rows.append(("Prompt", _one_line(ranking.prompt), ""))
            for rank, answer in enumerate(ranking.answers, 1):
                mark = "✓ preferred" if rank == 1 else "✗ rejected" if rank == len(ranking.answers) else str(rank)
                rows.append((mark, _one_line(answer.text), _number(answer.reward, ".1f")))
        self.rankings.set_rows(rows)
        self._show_answers()

    def _show_answers(self) -> None:
        place = self.prompt.currentIndex()
        results = self.report.results if self.report and place >= 0 else {}
        answers = {MODELS[name]: each.answers[place] for name, each in results.items()}
        self.answers.set_rows([(name, _checked(x), _number(x.reward, ".1f")) for name, x in answers.items()])
