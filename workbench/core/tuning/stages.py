"""The path from a base model to an assistant: its stages, its settings and its report. No torch here."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from workbench.core.errors import WorkbenchError
from workbench.core.settings import MAX_SEED, Checked, setting
from workbench.core.storage import check_version, read_json_object

if TYPE_CHECKING:
    from workbench.core.model.model import Model

BASE, SFT, REWARD, PPO, NO_PENALTY = "base", "sft", "reward", "ppo", "ppo-no-penalty"  # also their runs' folders
START, REPORT = "assistant.json", "report.json"
STAGES = {
    SFT: "Stage 1: demonstrations",
    REWARD: "Stage 2: reward model",
    PPO: "Stage 3: reinforcement",
    NO_PENALTY: "Stage 3: reinforcement, without the KL penalty",
}
MODELS = {BASE: "Base model", SFT: "Demonstrations", PPO: "Reinforcement", NO_PENALTY: "No KL penalty"}
FIGURES = ("Reward", "KL", "Right", "Preferred")


@dataclass(frozen=True, kw_only=True)
class AssistantOptions(Checked):
    """With no files, the records come from the fact world."""

    seed: int = setting(0, "Seed", "Fixes the held-out prompts, the order of records and all samples.", 0, MAX_SEED)
    steps: int | None = setting(None, "Steps", "How many updates each stage makes.", 1, 10**8)
    demonstrations: str | None = None  # a file of prompts with answers
    rankings: str | None = None  # a file of ranked answers, or of pairs. Its prompts also serve the third stage.
    kl_penalty: bool = True
    until: int = 3  # the last stage to run

    def __post_init__(self) -> None:
        super().__post_init__()
        if bool(self.demonstrations) != bool(self.rankings):
            raise WorkbenchError("Give both demonstrations and rankings, or neither, for those of the fact world.")
        if self.until not in (1, 2, 3):
            raise WorkbenchError(f"The stages are 1, 2 and 3, not {self.until}.")

    @property
    def stages(self) -> tuple[str, ...]:
        return (SFT, REWARD, PPO if self.kl_penalty else NO_PENALTY)[: self.until]


@dataclass(frozen=True)
class Start:
    """What fixes a path, once it has begun."""

    model: str
    seed: int
    steps: int | None
    demonstrations: str | None
    rankings: str | None


@dataclass(frozen=True)
class StageBegan:
    stage: str
    folder: Path  # of its run


@dataclass(frozen=True)
class Answer:
    text: str
    reward: float | None  # once there is a reward model
    verdict: str | None  # of the check, on the fact world


@dataclass(frozen=True)
class Result:
    """A model on the held-out prompts. Its figures are means over several samples for each."""

    answers: list[Answer]  # the commonest sample for each of the report's prompts
    reward: float | None
    kl: float | None  # nats per answer, from the model after demonstrations
    # By the check, which reads the fact world and not the reward model:
    right: float | None
    preferred: float | None  # to an answer of the model after demonstrations; a tie counts half

    @property
    def figures(self) -> list[tuple[float | None, str]]:
        """In the order of FIGURES, each with its format."""
        return [(self.reward, "z.1f"), (self.kl, "z.1f"), (self.right, ".0%"), (self.preferred, ".0%")]


@dataclass(frozen=True)
class Ranking:
    prompt: str
    answers: list[Answer]  # from the best down


@dataclass(frozen=True)
class Report:
    done: list[str]  # the stages
    prompts: list[str]  # the first few of those that are held out
    results: dict[str, Result]  # for those of MODELS that exist
    rankings: list[Ranking]  # for the same prompts
    agreement: float | None  # the share of held-out pairs that the reward model orders as the rankings do

    def __post_init__(self) -> None:
        if BASE not in self.results or not self.results.keys() <= MODELS.keys():
            raise ValueError("its models are not those of the path")
        if any(len(each.answers) != len(self.prompts) for each in self.results.values()):
            raise ValueError("its answers do not match its prompts")

    @property
    def remarks(self) -> list[str]:
        """What the figures do and do not show."""
        said = []
        if self.agreement is not None:
            said.append(f"The reward model puts {self.agreement:.0%} of the held-out pairs in the rankings' order.")
        if self.results[BASE].right is None:
            return [*said, "Nothing but the reward model has judged these answers, so read them."]
        return [*said, "Right and Preferred come from a check against the facts, and not from the reward model."]


@dataclass(frozen=True)
class Assistant:
    model: Model  # the last one on the path that answers: never the reward model
    folder: Path
    report: Report


def _read[T](path: Path, kind: type[T]) -> T:
    check_version(stored := read_json_object(path), path)
    try:
        return msgspec.convert(stored, kind)
    except msgspec.ValidationError as error:
        raise WorkbenchError(f"{path} is damaged ({error}).") from error


def read_start(folder: str | Path) -> Start:
    return _read(Path(folder) / START, Start)


def read_report(folder: str | Path) -> Report:
    return _read(Path(folder) / REPORT, Report)


def path_of(run: Path | None) -> Path | None:
    """The folder of the path that a run is a stage of."""
    return run.parent if run and run.name in STAGES and (run.parent / START).is_file() else None
