"""What a user chooses about sampling, and what comes back. Importable without torch."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from workbench.core.errors import WorkbenchError
from workbench.core.plugins import added
from workbench.core.settings import MAX_SEED, Checked, one_of, setting

ENGINES = ("auto", "torch", "onnx", "draft", "int8", "onnx-cuda")
_ANSWERS = {"first-word": (r"\w[\w'-]*", 0), "first-line": (r"\w[^\n]*", 0), "last-number": (r"-?\d+(?:[.,]\d+)*", -1)}


@dataclass(frozen=True, kw_only=True)
class SampleOptions(Checked):
    max_tokens: int = setting(40, "Tokens", "Stop after this many new tokens.", 0, 100_000)
    temperature: float = setting(
        1.0,
        "Temperature",
        "Below 1 favours likely tokens, above 1 flattens, and 0 takes the likeliest.",
        0,
        100,
    )
    top_k: int = setting(0, "Top-k", "Draw only from this many of the likeliest tokens; 0 keeps all.", 0, MAX_SEED)
    top_p: float = setting(
        1.0, "Top-p", "Draw only from the likeliest tokens that together hold this much probability.", 0, 1
    )
    min_p: float = setting(0.0, "Min-p", "Drop tokens less likely than this share of the likeliest.", 0, 1)
    repetition_penalty: float = setting(1.0, "Repetition", "Above 1 discourages tokens already in the text.", 0.01, 100)
    seed: int | None = setting(None, "Seed", "The same seed and settings give the same text.", 0, MAX_SEED)
    samples: int = setting(1, "Samples", "Draw this many texts in one batch, and vote over their answers.", 1, 64)
    vote: str = one_of("first-word", "Vote on", "The part of each sample that counts as its answer.", *_ANSWERS)
    beams: int = setting(1, "Beams", "Above 1, search for the likeliest text, keeping this many at a time.", 1, 32)
    engine: str = one_of(
        "auto",
        "Engine",
        "All are exact but int8. auto takes the fastest that is ready; the others wait for theirs.",
        *ENGINES,
    )
    filter: str = one_of(
        "none", "Plugin filter", "A plugin's change to the logits, made first.", "none", more=lambda: added("filter")
    )
    stop: tuple[str, ...] = ()  # the text ends before the first of these

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "stop", tuple(filter(None, [self.stop] if isinstance(self.stop, str) else self.stop)))
        if self.beams > 1 and self.samples > 1:
            raise WorkbenchError("Beam search finds the same texts every time. Choose beams or samples, not both.")


@dataclass(frozen=True)
class Candidate:
    id: int
    label: str
    probability: float  # the model's own, before any filter


@dataclass(frozen=True)
class Drawn:
    """One sampled token, beside the likeliest ones at its place."""

    token: Candidate
    likeliest: tuple[Candidate, ...]
    entropy: float = 0.0  # bits
    row: int = 0  # which of several samples it belongs to


@dataclass(frozen=True)
class EngineInUse:
    label: str


@dataclass(frozen=True)
class Beam:
    parent: int  # its place among the beams of the step before
    label: str
    log_probability: float  # of its whole text
    finished: bool = False


@dataclass(frozen=True)
class BeamStep:
    beams: list[Beam]


@dataclass(frozen=True)
class Sample:
    text: str
    ids: list[int]  # new tokens only
    tokens_per_second: float  # over all samples, without the time to load an engine
    seed: int
    window_slid: bool  # the text outgrew the context, so the model no longer saw its start
    ended: bool  # by the model's end token, which is in `ids` but not in `text`
    engine: str  # the one that drew the last token
    texts: list[str]  # of every sample, or every beam from the best down; `text` is the first
    votes: list[tuple[str, int]]


@dataclass(frozen=True)
class Distribution:
    """The likeliest next tokens, and their chance of being drawn under the filters."""

    candidates: tuple[Candidate, ...]
    chances: list[float]
    kept: int  # tokens that can be drawn
    kept_probability: float  # the model's own, over those
    entropy: float  # bits, before any filter


@dataclass(frozen=True)
class Contrast:
    """One model's sample, with how far another model disagrees at each token."""

    sample: Sample
    labels: list[str]
    disagreement: list[float]  # total variation, 0 to 1; empty if the vocabularies differ
    other_says: list[str]  # the other's likeliest token there


def tally(texts: Sequence[str], vote: str) -> list[tuple[str, int]]:
    """Answers from the commonest down. Case and a final full stop do not matter."""
    pattern, which = _ANSWERS[vote]
    answers = [found[which].rstrip(" .") for text in texts if (found := re.findall(pattern, text))]
    spelled = {answer.casefold(): answer for answer in reversed(answers)}
    return [(spelled[folded], count) for folded, count in Counter(map(str.casefold, answers)).most_common()]
