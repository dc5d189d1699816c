"""What a judge is asked, what it said of each pair of answers, and how far that can be trusted. No torch here."""

from dataclasses import dataclass
from statistics import fmean

from workbench.core.settings import MAX_SEED, Checked, setting

PRINCIPLE = "The answer should be correct, and should answer the question."
HEADERS = ("Preferred", "Over", "As A", "As B", "Outcome", "Prompt")  # of `Feedback.rows`
_FEW_PAIRS = 30


@dataclass(frozen=True, kw_only=True)
class FeedbackOptions(Checked):
    samples: int = setting(4, "Samples", "How many answers to draw for each prompt.", 2, 16)
    max_tokens: int = setting(24, "Tokens", "An answer is cut off after this many tokens.", 1, 4096)
    seed: int | None = setting(None, "Seed", "The same seed draws the same answers.", 0, MAX_SEED)
    own_pairs: int = setting(50, "Own pairs", "Test the judge on this many of your latest ranked pairs.", 0, 100_000)
    averaged: bool = False  # also save a pair on which the orders disagree, by their mean and marked as such


@dataclass(frozen=True)
class Judgement:
    """Two answers, of which `preferred` wins on the mean of the two orders."""

    prompt: str
    preferred: str
    other: str
    probabilities: tuple[float, float]  # of the preferred answer's letter against the other, shown first and second
    on_letters: float  # the probability of the two letters together, among all that the judge might write
    user_prefers: str | None = None  # if the user has ranked this pair

    @property
    def orders_agree(self) -> bool:
        return min(self.probabilities) > 0.5

    @property
    def is_tie(self) -> bool:
        return fmean(self.probabilities) == 0.5

    @property
    def first_picked(self) -> int:
        """In how many of the two orders the answer that was shown first won."""
        return (self.probabilities[0] > 0.5) + (self.probabilities[1] < 0.5)


@dataclass(frozen=True)
class Agreement:
    agreed: int
    pairs: int

    def __str__(self) -> str:
        return f"{self.agreed:,} of {self.pairs:,} pairs ({self.agreed / (self.pairs or 1):.0%})"


@dataclass(frozen=True)
class Feedback:
    judge: str
    principle: str
    seed: int
    judgements: list[Judgement]
    saved: list[Judgement]  # as model-labelled rankings

    @property
    def with_itself(self) -> Agreement:
        return Agreement(sum(each.orders_agree for each in self.judgements), len(self.judgements))

    @property
    def with_user(self) -> Agreement:
        """By the mean of the two orders, in which a liking for one place cancels. A tie is no pick."""
        both = [each for each in self.judgements if each.user_prefers is not None and not each.is_tie]
        return Agreement(sum(each.preferred == each.user_prefers for each in both), len(both))

    @property
    def first_picked(self) -> float:
        return fmean(each.first_picked / 2 for each in self.judgements)

    @property
    def on_letters(self) -> float:
        return fmean(each.on_letters for each in self.judgements)

    @property
    def summary(self) -> str:
        user, unsupported = self.with_user, sum(not each.orders_agree for each in self.saved)
        lines = [
            f"{self.judge} agrees with itself in both orders on {self.with_itself}",
            f", and with you on {user}, by the mean of the orders." if user.pairs else ".",
            f" A coin would reach 50%{' on each' * bool(user.pairs)}.",
            " So few pairs say little." * ((user.pairs or self.with_itself.pairs) < _FEW_PAIRS),
            " Rank some answers yourself, to see if it agrees with you." * (not user.pairs),
            f" It picks the first answer shown {self.first_picked:.0%} of the time.",
            f" It gives the two letters only {self.on_letters:.1%} of its probability." * (self.on_letters < 0.5),
            f" Model-labelled rankings saved: {len(self.saved):,}",
            f", of which {unsupported:,} are marked as not holding in both orders." if unsupported else ".",
        ]
        return "".join(lines)

    @property
    def rows(self) -> list[list[str]]:
        saved = set(self.saved)
        return [
            [x.preferred, x.other, *(f"{each:.1%}" for each in x.probabilities), _outcome(x, x in saved), x.prompt]
            for x in self.judgements
        ]


def _outcome(judgement: Judgement, is_saved: bool) -> str:
    if judgement.is_tie:
        return "a tie"
    if judgement.user_prefers is not None:
        return "you agree" if judgement.user_prefers == judgement.preferred else "you differ"
    if is_saved:
        return "saved" if judgement.orders_agree else "saved by the mean"
    return "saved before" if judgement.orders_agree else "orders disagree"
