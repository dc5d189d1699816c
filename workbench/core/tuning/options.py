"""What a user asks of tuning, what it would cost, and what comes back. Importable without torch."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from workbench.core.errors import WorkbenchError
from workbench.core.model.config import ModelConfig
from workbench.core.settings import MAX_SEED, Checked, one_of, setting
from workbench.core.text.records import RecordOptions

if TYPE_CHECKING:
    from workbench.core.model.model import Model

METHODS = {
    "sft": "Instruction tuning: learn the responses, and nothing of the prompts.",
    "classify": "A task head, as in GPT-1: classes, entailment, similarity or multiple choice.",
    "dpo": "Prefer the chosen answer of each pair to the rejected one.",
    "kto": "Learn from answers that are each labelled good or bad.",
    "reward": "A head that scores answers, from rankings or pairs.",
    "ppo": "Raise a reward, less a penalty for straying from the model as it is.",
    "grpo": "Try each problem several times, and learn from the tries whose answer is right.",
    "distill": "Teach a student with fewer layers to predict as the model does.",
}
RECORD_KINDS = {  # of the layouts that each method reads
    "sft": ("conversation",),
    "classify": ("classification", "multiple choice"),
    "dpo": ("preference",),
    "kto": ("verdict", "preference"),
    "reward": ("preference",),
    "ppo": ("prompt", "preference"),
    "grpo": ("conversation",),
    "distill": (),
}
REINFORCING = ("ppo", "grpo")  # they learn from answers that the model samples itself
MODELS_TASK = "task"  # in place of a file: the task that the model was trained on
PPO_TOKENS = 16
PARTS = ("lora", "all", "adapters", "prefix")


@dataclass(frozen=True, kw_only=True)
class TuneOptions(RecordOptions, Checked):
    """Whatever is None follows from the method, the data and the model's size."""

    method: str = one_of("sft", "Method", "The objective.", *METHODS)
    part: str | None = one_of(None, "Trains", "By default LoRA; all weights for a small model or a student.", *PARTS)
    steps: int | None = setting(None, "Steps", "How many updates to make.", 1, 10**8)
    batch: int | None = setting(None, "Batch", "How many records go into one update.", 1, 4096)
    learning_rate: float | None = setting(None, "Learning rate", "AdamW's peak rate.", 1e-6, 10)
    rank: int = setting(8, "Rank", "LoRA's rank, the adapters' width, or the prefix's length.", 1, 1024)
    seed: int = setting(0, "Seed", "Fixes the split, the order of records and the new weights.", 0, MAX_SEED)
    limit: int | None = setting(None, "Records", "Take the first so many.", 1, 10**8)
    keep: str = one_of(
        "best", "Keep", "The step with the best held-out loss, or the last, to learn records by heart.", "best", "last"
    )
    beta: float | None = setting(
        None, "Beta", "How firmly to stay near the model: 0.1, or 0.04 for grpo. 0 turns the KL penalty off.", 0, 100
    )
    lm_weight: float | None = setting(
        None, "LM weight", "Of the language-model loss: 0.5 for classify, 0 for sft and ppo.", 0, 100
    )
    target_kl: float = setting(6.0, "KL target", "For ppo, the nats per response to stay under.", 0.01, 1000)
    max_tokens: int | None = setting(
        None, "Response", "The most tokens sampled: 16 for ppo, and for grpo enough for the longest answer.", 1, 1024
    )
    group: int = setting(8, "Group", "For grpo, how many answers to each prompt are compared.", 2, 256)
    student_layers: int | None = setting(None, "Student layers", "By default half the teacher's.", 1, 96)
    teacher_weight: float = setting(0.9, "Teacher weight", "The rest is the text's own loss; 0 trains alone.", 0, 1)
    temperature: float = setting(1.0, "Temperature", "For distill, softens both distributions.", 0.1, 20)
    reward: str | None = None  # for ppo: a reward model's run folder, or else a word whose presence scores 1
    validation: str | None = None  # a file of held-out records; by default a tenth of the file's own

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.beta == 0 and self.method in ("dpo", "kto"):
            raise WorkbenchError(f"Beta must be above 0 for {self.method}, whose loss is otherwise constant.")

    @property
    def reward_folder(self) -> str | None:
        is_word = not self.reward or (Path(self.reward).name == self.reward and not Path(self.reward).is_dir())
        return None if is_word else self.reward


@dataclass(frozen=True)
class Cost:
    part: str
    trainable: int
    optimizer_bytes: int  # gradients and AdamW's two moments, in fp32


def costs(config: ModelConfig, rank: int) -> list[Cost]:
    """Of the matrices; norms, biases and any task head are left out."""
    width, ups = config.width, 2 if config.gated else 1
    sides = 2 * width + sum(config.qkv_widths) + config.qkv_widths[0] + (ups + 1) * (width + config.mlp_width)
    counts = {
        "lora": config.layers * rank * sides,
        "all": config.parameters,
        "adapters": config.layers * rank * width * (ups + 1),
        "prefix": config.layers * rank * 2 * config.qkv_widths[1],
    }
    return [Cost(part, count, 12 * count) for part, count in counts.items()]


@dataclass(frozen=True)
class Preview:
    tokens: list[list[tuple[str, bool]]]  # the first record's texts: each token, and whether the loss counts it
    train: int
    validation: int
    problems: list[str]
    about: str  # the layout, and the fields that are not used
    verdicts: list[str]  # for each of those texts, such as "preferred"; or none, if the method compares none


@dataclass(frozen=True)
class Tuned:
    model: Model  # the checkpoint that was kept
    folder: Path
    steps: int
    val_loss: float  # the method's own loss, over all held-out records
    scores: dict[str, float]  # on the same records
    kept_step: int  # 0 if no step did better than the start

    @property
    def summary(self) -> str:
        scores = "".join(f", {name} {value:,.{0 if value >= 1000 else 3}f}" for name, value in self.scores.items())
        figures = f"loss {self.val_loss:.3f}{scores}"
        if self.kept_step:
            return f"Kept step {self.kept_step:,} of {self.steps:,}. On all held-out records: {figures}."
        return (
            f"The model was not tuned: on held-out records, none of the {self.steps:,} steps beat step 0 ({figures}), "
            "so the run opens with the weights that it began with. Try more records or a lower learning rate, "
            "or keep the last step (--keep last)."
        )
