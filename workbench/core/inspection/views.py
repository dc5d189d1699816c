"""What inspection returns, as NumPy arrays and plain values. Importable without torch."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from workbench.core.model.sites import Unit
from workbench.core.sampling.options import Candidate

Floats = NDArray[np.float32]
Ranking = list[tuple[str, float]]
HEAD_KINDS = ("induction", "previous-token", "duplicate-token", "first-token")


@dataclass(frozen=True)
class Prediction:
    ids: list[int]
    labels: list[str]
    dropped: int  # tokens cut from the prompt's start, to fit the context or the inspection limit
    likeliest: tuple[Candidate, ...]


@dataclass(frozen=True)
class Attention:
    head: Unit
    labels: list[str]
    pattern: Floats  # [query, key]; each row sums to 1
    queries: Floats  # [T, head_width], already scaled: a score is the sum of a query times a key
    keys: Floats
    masked: NDArray[np.bool_]  # [query, key]: where the query may not look

    def strongest_keys(self, query: int) -> list[int]:
        """Those that it may look at, the largest share first."""
        return [key for key in np.argsort(-self.pattern[query], stable=True).tolist() if not self.masked[query, key]]

    def product(self, query: int, key: int) -> Floats:
        """What each channel adds to one score."""
        return self.queries[query] * self.keys[key]


@dataclass(frozen=True)
class Neuron:
    """A neuron or a feature, as a list shows it."""

    unit: Unit
    coefficient: float
    score: float  # what the list is ranked by
    promotes: Ranking  # (token, its logit's rise for a unit of coefficient, before the final norm's scale)
    suppresses: Ranking
    fires: str = ""  # on what, by the trigger index


@dataclass(frozen=True)
class Memories:
    labels: list[str]
    token: int
    answer: str | None  # the token whose logit the scores are effects on; with None, they are sizes
    strongest: Floats  # [layers, T]: the largest |coefficient| x value norm
    fired: list[Neuron]  # at `token`, best first

    @property
    def typical_top(self) -> float:
        """The top of a colour scale. The first token is left out: its activations can be 100 times the rest."""
        rest = self.strongest[:, 1:] if self.strongest.shape[1] > 1 else self.strongest
        return float(np.nan_to_num(rest).max()) or 1.0


@dataclass(frozen=True)
class Trigger:
    coefficient: float
    before: str
    token: str
    after: str
    tokens: list[str]  # the same text, token by token
    coefficients: list[float]
    at: int  # which of those is the trigger
    place: int  # in the indexed text


@dataclass(frozen=True)
class Band:
    """Triggers between two shares of the unit's largest coefficient."""

    low: float
    high: float
    triggers: list[Trigger]


@dataclass(frozen=True)
class Causes:
    labels: list[str]  # the tokens up to a trigger, which is the last
    coefficient: float
    without: list[float]  # measured with each earlier one removed
    feeders: list[tuple[Unit, float]]  # an estimate of what each adds to the coefficient

    @property
    def needed(self) -> list[float]:
        """The share of the coefficient that goes with each earlier token."""
        return [1 - each / (self.coefficient or 1) for each in self.without]


@dataclass(frozen=True)
class Relatives:
    """(unit, cosine, what it fires on)"""

    by_key: list[tuple[Unit, float, str]]
    by_value: list[tuple[Unit, float, str]]


@dataclass(frozen=True)
class Shading:
    labels: list[str]
    amounts: Floats


@dataclass(frozen=True)
class Indexed:
    """The trigger index has grown, and can be looked at."""

    tokens: int


@dataclass(frozen=True)
class NeuronPage:
    unit: Unit
    labels: list[str]
    coefficients: Floats  # over the prompt
    promotes: Ranking
    suppresses: Ranking
    note: str
    summary: str
    coverage: str  # how much of its activity the summary covers
    error: str  # for a feature: what its dictionary leaves unexplained
    indexed_tokens: int  # 0 until the trigger index is built; then the rest is filled
    indexed_text: str
    histogram: list[tuple[float, int]]  # (a bin's edge nearest zero, its count), over a sample of the text
    triggers: list[Trigger] = field(default_factory=list)  # the strongest
    bands: list[Band] = field(default_factory=list)


@dataclass(frozen=True)
class Findings:
    """Each is a share, by layer."""

    active: Floats  # of coefficients above zero
    same_token: Floats  # of a key's top triggers that end in the commonest token among them
    agreement: Floats  # of values whose top token is the one after their key's top trigger


@dataclass(frozen=True)
class Lens:
    first: int  # the position of the first column
    labels: list[str]  # of the columns
    top: list[list[str]]  # [layer][column]
    top_probability: Floats
    answer: str
    answer_probability: Floats  # [layer], at the chosen position
    answer_rank: list[int]  # 1 is the likeliest


@dataclass(frozen=True)
class Surprise:
    labels: list[str]
    losses: Floats  # nats for each token; NaN for the first, and for those still to come


@dataclass(frozen=True)
class Contributions:
    """embedding + biases + heads.sum() + feed_forward.sum() is the answer's logit less the rival's, or the mean."""

    answer: str
    rival: str | None
    logit: float
    embedding: float
    biases: float
    heads: Floats  # [layers, heads]
    feed_forward: Floats  # [layers]: the sum over its neurons. Empty for a model with attention only.
    neurons: list[tuple[Unit, float]]  # the largest either way

    @property
    def title(self) -> str:
        return f"logit of {self.answer} less {self.rival or 'the mean'}"

    def leading_head(self, layer: int | None = None) -> tuple[Unit, float]:
        """The head that adds most, in the model or in one layer, and how much."""
        return next(each for each in ranked_heads(self.heads) if layer in (None, each[0].layer))

    @property
    def largest(self) -> list[tuple[Unit | str, float]]:
        """The embedding and biases, then whole feed-forward layers, heads and single neurons, largest first."""
        layers = [(f"L{layer} feed-forward", value) for layer, value in enumerate(self.feed_forward.tolist())]
        parts: list[tuple[Unit | str, float]] = [*layers, *ranked_heads(self.heads), *self.neurons]
        return [
            ("Embedding", self.embedding),
            ("Biases", self.biases),
            *sorted(parts, key=lambda part: -abs(part[1]))[:60],
        ]


def ranked_heads(scores: Floats) -> list[tuple[Unit, float]]:
    heads = [(Unit("head", layer, head), float(score)) for (layer, head), score in np.ndenumerate(scores)]
    return sorted(heads, key=lambda pair: -pair[1])


TRACED = ("residual", "mlp", "attention")
TRACE_ROLES = ("first subject", "mid subject", "last subject", "next token", "later tokens", "last token")
_FAINT_EFFECT = 0.01


@dataclass(frozen=True)
class Trace:
    labels: list[str]
    subject: tuple[int, int]  # its first token, and the one after its last
    answer: str  # the token traced
    likeliest: str
    clean: float  # the answer's probability
    corrupted: float  # and its mean with noise on the subject
    window: int  # the layers of feed-forward or attention that are restored at a time
    maps: dict[str, NDArray[np.float32]]  # [tokens, layers]: the probability with that state restored; NaN until known
    seconds: float

    @property
    def doubt(self) -> str | None:
        """Why these maps say little, if they do."""
        if self.answer != self.likeliest:
            return f"The model does not know this fact: it says “{self.likeliest}”, not “{self.answer}”."
        if self.clean - self.corrupted < max(_FAINT_EFFECT, self.clean / 4):
            return f"The model does not seem to know this fact: its “{self.answer}” hardly depends on the subject."
        return None


@dataclass(frozen=True)
class AverageTrace:
    roles: tuple[str, ...]
    effects: dict[str, NDArray[np.float32]]  # [roles, layers]: the mean rise in the answer's probability
    intervals: dict[str, NDArray[np.float32]]  # half the width of its 95% interval
    known: int  # the facts whose answer is the model's likeliest token; only these are traced
    asked: int
