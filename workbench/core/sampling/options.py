"""What a user chooses about sampling, and what comes back. Importable without torch."""

from dataclasses import dataclass

from workbench.core.settings import MAX_SEED, Checked, setting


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
    seed: int | None = setting(None, "Seed", "The same seed and settings give the same text.", 0, MAX_SEED)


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


@dataclass(frozen=True)
class Sample:
    text: str
    ids: list[int]  # new tokens only
    tokens_per_second: float
    seed: int
    window_slid: bool  # the text outgrew the context, so the model no longer saw its start
    ended: bool  # by the model's end token, which is in `ids` but not in `text`
