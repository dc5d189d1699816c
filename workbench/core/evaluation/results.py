"""What evaluation returns. Importable without torch."""

import math
from dataclasses import dataclass

_Z = 1.96


@dataclass(frozen=True)
class Rate:
    right: int
    count: int

    @property
    def value(self) -> float:
        return self.right / self.count if self.count else 0.0

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's, at 95%."""
        centre, total = self.right + _Z**2 / 2, self.count + _Z**2
        half = _Z * math.sqrt(self.right * (1 - self.value) + _Z**2 / 4)
        return max(0.0, (centre - half) / total), min(1.0, (centre + half) / total)

    def __str__(self) -> str:
        return "{:.1%} ({:.1%} to {:.1%})".format(self.value, *self.interval)


@dataclass(frozen=True)
class Answer:
    said: str  # the likeliest text at the expected answer's place, up to the first token that differs
    is_top: bool  # greedy decoding gives the whole expected answer
    probability: float  # of the whole expected answer


@dataclass(frozen=True)
class Outcome:
    place: str
    prompt: str
    answer: str
    said: str
    right: bool
    right_normalized: bool  # with each choice's log-probability divided by its length in characters
    log_probabilities: list[float]  # of each choice, or of the answer
    answer_log_probability: float
    is_greedy: bool  # greedy decoding gives the answer's tokens


@dataclass(frozen=True)
class TaskResult:
    model: str
    kind: str
    outcomes: list[Outcome]
    too_long: list[str]  # the places of the examples that do not fit the context, and are left out
    problems: list[str]
    notes: str = ""  # on the fields that were not used, and how the file was understood

    def rate(self, name: str = "right") -> Rate:
        return Rate(sum(getattr(each, name) for each in self.outcomes), len(self.outcomes))

    @property
    def log_probability(self) -> float:
        """The mean, of the whole answer."""
        return sum(each.answer_log_probability for each in self.outcomes) / len(self.outcomes)

    @property
    def perplexity(self) -> float:
        return math.exp(min(700.0, -self.log_probability))

    @property
    def left_out(self) -> str:
        long = f"{len(self.too_long):,} examples are longer than the context ({', '.join(self.too_long[:3])}). "
        bad = f"{len(self.problems):,} cannot be used ({'; '.join(self.problems[:3])})."
        return (
            "Left out: " * bool(self.too_long or self.problems) + long * bool(self.too_long) + bad * bool(self.problems)
        )


def flipped(first: TaskResult, second: TaskResult) -> list[tuple[Outcome, Outcome]]:
    theirs = {each.place: each for each in second.outcomes}
    return [(one, theirs[one.place]) for one in first.outcomes if theirs.get(one.place, one).right != one.right]


@dataclass(frozen=True)
class CurvePoint:
    x: int  # shots, or a checkpoint's step
    series: str
    result: TaskResult


@dataclass(frozen=True)
class Passage:
    loss: float  # nats per token
    start: int  # its first token
    text: str


@dataclass(frozen=True)
class TextResult:
    model: str
    tokens: int  # predicted
    bytes: int
    nats: float
    window: int
    stride: int
    passages: list[Passage]  # the most surprising
    problems: int = 0  # of a task, if the tokens are those of their answers

    @property
    def perplexity(self) -> float:
        return math.exp(min(700.0, self.nats / self.tokens))

    @property
    def bits_per_byte(self) -> float:
        return self.nats / math.log(2) / self.bytes

    def __str__(self) -> str:
        windows = f"in windows of {self.window:,} with a stride of {self.stride:,}"
        return (
            f"Perplexity {self.perplexity:,.2f}, {self.bits_per_byte:.3f} bits per byte, over {self.tokens:,} tokens "
            f"{f'in the answers to {self.problems:,} problems' if self.problems else windows}."
        )


@dataclass(frozen=True)
class Compressed:
    data: bytes
    header_bytes: int
    cross_entropy_bytes: float
    sizes: dict[str, int]  # the text, then what each method makes of it
