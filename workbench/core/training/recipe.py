"""What a user asks of a run, the recipe that it resolves to, and what a run reports. No torch here."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from workbench.core.errors import WorkbenchError
from workbench.core.model.config import ModelConfig
from workbench.core.settings import MAX_SEED, Checked, setting

if TYPE_CHECKING:
    from workbench.core.model.model import Model

HEAD_WIDTH = 32
DEFAULT_SECONDS = 60


@dataclass(frozen=True, kw_only=True)
class TrainOptions(Checked):
    """Whatever is None follows from the corpus, the budget and the machine."""

    seconds: float | None = setting(
        None,
        "Seconds",
        "A time budget, turned into a model size and a step count before the start.",
        1,
        10**6,
    )
    steps: int | None = setting(None, "Steps", "How many updates to make, in place of a time budget.", 1, 10**8)
    seed: int | None = setting(None, "Seed", "Fixes the first weights and the order of batches.", 0, MAX_SEED)
    layers: int | None = setting(None, "Layers", "How many transformer blocks.", 1, 96)
    width: int | None = setting(
        None, "Width", f"The size of the residual stream, a multiple of {HEAD_WIDTH}.", HEAD_WIDTH, 8192
    )
    context: int | None = setting(None, "Context", "How many tokens the model reads at once.", 2, 8192)
    batch: int | None = setting(None, "Batch", "How many windows of text go into one update.", 1, 4096)
    learning_rate: float | None = setting(
        None, "Learning rate", "Muon's peak rate; the rates of embeddings and norms scale with it.", 1e-6, 10
    )
    dropout: float | None = setting(
        None, "Dropout", "The share of activations zeroed in training, against overfitting.", 0, 0.9
    )
    weight_decay: float | None = setting(None, "Weight decay", "How fast unused weights shrink.", 0, 10)
    tokenizer: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.seconds and self.steps:
            raise WorkbenchError("Give a time budget or a number of steps, not both.")
        if self.width and self.width % HEAD_WIDTH:
            raise WorkbenchError(f"Width must be a multiple of {HEAD_WIDTH}, the width of one head.")


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """With the run's tokens, this determines every step."""

    corpus: str
    tokenizer: str
    documents: int  # with more than one, each ends in the end token
    vocab_size: int
    seed: int
    steps: int
    layers: int
    width: int
    context: int
    batch: int
    learning_rate: float
    embedding_share: float  # the embeddings' learning rate, as a share of `learning_rate`
    dropout: float
    weight_decay: float

    @property
    def model_config(self) -> ModelConfig:
        return ModelConfig(
            vocab_size=self.vocab_size,
            context=self.context,
            layers=self.layers,
            width=self.width,
            heads=self.width // HEAD_WIDTH,
            kv_heads=self.width // HEAD_WIDTH,
            head_width=HEAD_WIDTH,
            mlp_width=4 * self.width,
            rotary_interleaved=True,
        )

    @property
    def step_tokens(self) -> int:
        return self.batch * self.context


@dataclass(frozen=True)
class Started:
    recipe: Recipe
    placement: str
    history: list[Metrics]  # the steps before a resume


@dataclass(frozen=True)
class Metrics:
    """One line of metrics.jsonl."""

    step: int
    loss: float
    rate_scale: float
    seconds: float
    val_loss: float | None = None  # on a fixed sample of the validation split


@dataclass(frozen=True)
class Snapshot:
    """A copy of the weights in training. Nothing done to it reaches the run."""

    model: Model


@dataclass(frozen=True)
class Trained:
    model: Model  # the best checkpoint, which is also what the folder opens as
    folder: Path
    steps: int
    val_loss: float  # nats a token over the whole validation split
    context: int
    recall: float | None  # on the fact world: the share of facts and phrasings answered right
