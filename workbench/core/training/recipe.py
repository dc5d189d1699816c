"""What a user asks of a run, the recipe that it resolves to, and what a run reports. No torch here."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workbench.core.errors import WorkbenchError
from workbench.core.model.config import ModelConfig
from workbench.core.settings import MAX_SEED, Checked, one_of, setting
from workbench.core.training.design import HEAD_WIDTH, Design

if TYPE_CHECKING:
    from workbench.core.model.model import Model

DEFAULT_SECONDS = 60
_DECAY_SHARE, _WARM_UP = 0.6, 20
_TOO_FEW_TOKENS = 100_000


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
        None, "Learning rate", "The blocks' peak rate; the rates of embeddings and norms scale with it.", 1e-6, 10
    )
    dropout: float | None = setting(
        None, "Dropout", "The share of activations zeroed in training, against overfitting.", 0, 0.9
    )
    weight_decay: float | None = setting(None, "Weight decay", "How fast unused weights shrink.", 0, 10)
    optimizer: str | None = one_of(
        None, "Optimizer", "Muon is faster from scratch; AdamW is the default for going on.", "muon", "adamw"
    )
    checkpoint_mb: int | None = setting(
        None, "Checkpoint MB", "Older checkpoints are thinned out to fit this.", 1, 10**7
    )
    held_out: float | None = setting(
        None, "Held-out share", "Of a task: the share of its prompts that are never trained on.", 0.001, 0.999
    )
    task: bool = False  # the file holds prompts with answers, and not text to continue
    tokenizer: str | None = None
    design: Design = field(default_factory=Design)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.seconds and self.steps:
            raise WorkbenchError("Give a time budget or a number of steps, not both.")
        if self.width and self.width % HEAD_WIDTH:
            raise WorkbenchError(f"Width must be a multiple of {HEAD_WIDTH}, the usual width of a head.")


@dataclass(frozen=True)
class Change:
    """From this step on, the run has this peak rate and this length."""

    step: int
    learning_rate: float
    steps: int


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """With the run's tokens, this determines every step."""

    corpus: str
    task: str | None = None  # a built-in task's name, or "own"; `context` is then the longest prompt and answer
    held_out: float | None = None
    tokenizer: str
    documents: int  # with more than one, each ends in the end token
    base: str | None = None  # the model that the run goes on from
    end_ids: list[int] | None = None  # if not the tokenizer's
    line_end: int | None = None  # a token; in every other window, a line reads only itself
    staggered: bool = False  # whether windows start at varied places in a line; not in runs of the first release
    seed: int
    steps: int
    context: int
    batch: int
    optimizer: str
    learning_rate: float
    embedding_share: float  # the embeddings' learning rate, as a share of `learning_rate`
    dropout: float
    weight_decay: float
    decays_embeddings: bool | None = None  # and the output head, as well as the blocks' matrices
    checkpoint_mb: int
    changes: tuple[Change, ...] = ()
    tuning: dict[str, Any] | None = None  # a tuning run's options; `context` is then a record's mean length
    features: dict[str, Any] | None = None  # of a dictionary for `model`; a batch of text is then one read
    model: ModelConfig

    def __post_init__(self) -> None:
        names = "steps", "seed", "context", "batch", "optimizer", "learning_rate", "dropout", "weight_decay"
        TrainOptions(**{name: getattr(self, name) for name in names})  # a recipe may have been written by hand

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Recipe:
        changes = tuple(Change(**each) for each in stored.get("changes", ()))
        return cls(**{**stored, "changes": changes, "model": ModelConfig.from_dict(stored["model"])})

    def to_dict(self) -> dict[str, Any]:
        return asdict(self, dict_factory=lambda pairs: {name: value for name, value in pairs if value is not None})

    @property
    def flat(self) -> dict[str, Any]:
        """Every setting on one level."""
        settings = self.to_dict()
        changes = "; ".join(f"rate {c.learning_rate:g} of {c.steps} steps at {c.step}" for c in self.changes) or "none"
        return (
            settings.pop("model")
            | settings.pop("tuning", {})
            | settings
            | {"steps": self.last_step, "changes": changes}
        )

    @property
    def step_tokens(self) -> int:
        return self.batch * self.context

    def at(self, step: float) -> Change:
        return [Change(0, self.learning_rate, self.steps), *(each for each in self.changes if each.step <= step)][-1]

    @property
    def last_step(self) -> int:
        return self.at(math.inf).steps

    def rate(self, step: int) -> float:
        """Flat, then a straight line to zero. AdamW also warms up. `step` counts from 0."""
        now = self.at(step)
        warm_up = (step + 1) / min(_WARM_UP, now.steps / 10) if self.optimizer == "adamw" else 1
        return now.learning_rate * min(1.0, warm_up, (now.steps - step) / (now.steps * _DECAY_SHARE))

    def changed(self, step: int, learning_rate: float | None, steps: int | None) -> Recipe:
        now = self.at(math.inf)
        change = Change(step, learning_rate or now.learning_rate, steps or now.steps)
        if change.steps < step:
            raise WorkbenchError(f"The run is at step {step:,}, past the {change.steps:,} asked for.")
        if (change.learning_rate, change.steps) == (now.learning_rate, now.steps):
            return self
        return replace(self, changes=(*(each for each in self.changes if each.step < step), change))


@dataclass
class Controls:
    """Shared with a running job, which looks at them before each step."""

    paused: bool = False
    learning_rate: float | None = None
    steps: int | None = None
    prompts: tuple[str, ...] = ()  # sampled from at each checkpoint
    pins: tuple[tuple[str, str], ...] = ()  # (prompt, answer), whose probability is recorded at each checkpoint
    snapshots: bool = False


@dataclass(frozen=True)
class Plan:
    recipe: Recipe
    placement: str
    train_tokens: int
    memory: int  # bytes, roughly
    seconds: float | None  # of steps, where the machine's speed was measured
    trainable: int = 0  # of a tuning run, whose `memory` is the optimizer's

    @property
    def summary(self) -> str:
        recipe, model = self.recipe, self.recipe.model
        tokens = recipe.last_step * recipe.step_tokens
        if about := recipe.features:
            return (
                f"{about['size']:,} features at {about['writes']}, {about['k']} active: about {recipe.last_step:,} "
                f"steps, on {self.train_tokens:,} tokens of text, on {self.placement}."
            )
        if recipe.tuning:
            return (
                f"{recipe.tuning['method']} ({recipe.tuning['part']}): {self.trainable:,} of {model.parameters:,} "
                f"parameters train, for {recipe.last_step:,} steps of {recipe.batch} from {recipe.documents:,} "
                f"records, on {self.placement}."
            )
        parts = ", ".join(f"{count:,} {part}" for part, count in model.parts.items())
        time = f" and {self.seconds:,.0f} s" if self.seconds else ""
        text = (
            f"{model.layers} layers of width {model.width}: {model.parameters:,} parameters ({parts}). "
            f"{recipe.last_step:,} steps, {tokens:,} tokens ({float(f'{tokens / self.train_tokens:.2g}'):g} epochs), "
            f"about {self.memory / 1e6:,.0f} MB{time} on {self.placement}."
        )
        small = self.train_tokens < _TOO_FEW_TOKENS and not (recipe.base or recipe.task)
        return text + " This is little text to learn from scratch: go on from a trained model instead." * small


@dataclass(frozen=True)
class Metrics:
    """One line of metrics.jsonl. The fields from `val_loss` on, but for `scores`, are filled at checkpoints."""

    step: int
    loss: float
    learning_rate: float
    gradient_norm: float
    seconds: float
    val_loss: float | None = None  # on a fixed sample of the validation split
    induction: float | None = None  # the best head's score
    answers: dict[str, float] | None = None
    samples: dict[str, list[tuple[str, bool]]] | None = None  # by prompt: (text, whether the corpus has it)
    scores: dict[str, float] | None = None  # of a tuning run: on this step's batch
    val_scores: dict[str, float] | None = None


@dataclass(frozen=True)
class Snapshot:
    """A copy of the weights in training. Nothing done to it reaches the run."""

    model: Model


@dataclass(frozen=True)
class Trained:
    model: Model  # the best checkpoint, which is also what the folder opens as
    folder: Path
    steps: int
    val_loss: float  # nats per token over the validation split
    context: int
    recall: float | None  # on the fact world: the share of facts and phrasings answered right
    kept_step: int | None = None  # whose weights `model` has
    # Of a task: the share of held-out answers that are wholly right, and the first checkpoints at which 99% were.
    accuracy: float | None = None
    memorized_at: int | None = None  # of those that it trains on
    generalized_at: int | None = None

    @property
    def summary(self) -> str:
        if self.accuracy is not None:
            reached = {"its training set": self.memorized_at, "the held-out set": self.generalized_at}
            when = " and ".join(f"of {side} at step {step:,}" for side, step in reached.items() if step)
            right = f"After {self.steps:,} steps, {self.accuracy:.1%} of the held-out answers are right."
            return right + f" It first knew 99% {when}." * bool(when)
        recall = "" if self.recall is None else f" It recalls {self.recall:.1%} of its facts, over all phrasings."
        kept = f"Kept step {self.kept_step:,}" if self.kept_step else "No step beat the start, so the run kept step 0"
        return f"{kept} of {self.steps:,}, with a validation loss of {self.val_loss:.4f}.{recall}"
