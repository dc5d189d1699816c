"""A behavior's pairs as one model reads them."""

from dataclasses import dataclass, replace

from workbench.core.circuits.alignment import align
from workbench.core.circuits.behavior import Behavior, Pair
from workbench.core.circuits.views import Aligned
from workbench.core.errors import WorkbenchError
from workbench.core.events import Job, Notice, relabel
from workbench.core.inspection.reading import read
from workbench.core.inspection.readout import Target, as_target, target
from workbench.core.inspection.tracing import subject_noise
from workbench.core.model.abilities import Ability
from workbench.core.model.model import Model
from workbench.core.text.prompts import Input, as_prompt

MAX_TOKENS, NOISE_DRAWS = 128, 4
_NAMED = 5  # of the pairs that are left out


@dataclass(frozen=True)
class Case:
    prompt: Input
    contrast: Input | None  # None stands for the mean
    target: Target
    noise: tuple[int, ...] = ()

    @property
    def has_contrast(self) -> bool:
        """One that is a text, and not noise or the mean."""
        return self.contrast is not None and not self.noise

    @property
    def aligned(self) -> Aligned:
        ours, places = self.prompt.ids, range(len(self.prompt.ids))
        if self.contrast is None:
            return Aligned(self.prompt.labels, [], list(places), [True] * len(ours))
        partners = align(ours, theirs := self.contrast.ids)
        differs = [ours[n] != theirs[partners[n]] or n in self.noise for n in places]
        return Aligned(self.prompt.labels, self.contrast.labels, partners, differs)


def within_limit(model: Model, ids: list[int], what: str = "prompt") -> Input:
    if len(ids) > (limit := min(MAX_TOKENS, model.network.config.context)):
        raise WorkbenchError(f"The {what} has {len(ids):,} tokens, and circuits take at most {limit}.")
    return model.input(ids)


def _likeliest(model: Model, ids: list[int]) -> Job[int]:
    reading = yield from relabel(read(model, ids), None)
    return int(reading.last_logits[: model.tokenizer.vocab_size].argmax())


def _target(model: Model, pair: Pair, ids: list[int], contrast: list[int] | None) -> Job[Target]:
    if pair.answer.strip():
        return target(model, pair.answer, pair.rival, ids)
    answer = yield from _likeliest(model, ids)
    if pair.rival.strip():
        if (rival := target(model, pair.rival, after=ids).first) == answer:
            raise WorkbenchError(f"The rival, {pair.rival}, is the likeliest token itself. Give the answer too.")
    else:
        rival = (yield from _likeliest(model, contrast)) if contrast else answer
    return as_target(model, *dict.fromkeys((answer, rival)))


def _cases_of(model: Model, behavior: Behavior, pair: Pair, seed: int) -> Job[list[Case]]:
    def ids_of(text: str, what: str) -> list[int]:
        return within_limit(model, model.encode(as_prompt(text, behavior.special)), what).ids

    ids, other = ids_of(pair.prompt, "prompt"), ids_of(pair.contrast, "contrast") if pair.contrast else None
    if ids == other:
        raise WorkbenchError("The contrast is the same as the prompt. Change a word, so that the answer changes.")
    wanted = yield from _target(model, pair, ids, other)
    prompt = within_limit(model, ids + wanted.prefix)
    if not behavior.noise:
        return [Case(prompt, within_limit(model, other + wanted.prefix, "contrast") if other else None, wanted)]
    if outside := [each for each in behavior.noise if not -len(ids) <= each < len(ids)]:
        raise WorkbenchError(f"There is no token {outside[0]} for noise: the prompt has {len(ids)}, counted from 0.")
    places, cases = sorted({each % len(ids) for each in behavior.noise}), []
    for noise in subject_noise(model, len(places), seed)[: NOISE_DRAWS if len(behavior.pairs) == 1 else 1]:
        embeddings = model.network.token_table[prompt.ids]
        embeddings[places] += noise.to(embeddings.dtype)
        cases.append(Case(prompt, replace(prompt, embeddings=embeddings), wanted, tuple(places)))
    return cases


def cases_of(model: Model, behavior: Behavior) -> Job[list[Case]]:
    """Of several pairs, one that this model cannot read is named and left out."""
    model.network.require("A circuit", Ability.CAUSAL, Ability.ATTENTION)
    cases, faults = [], []
    for number, pair in enumerate(behavior.pairs):
        try:
            cases += yield from _cases_of(model, behavior, pair, number)
        except WorkbenchError as error:
            if len(behavior.pairs) == 1:
                raise
            faults.append(f"Pair {number + 1}: {error}")
    if not cases:
        raise WorkbenchError(f"None of the {len(faults):,} pairs can be used. {faults[0]}")
    if faults:
        yield Notice(f"Left out {len(faults):,} of {len(behavior.pairs):,} pairs. {' '.join(faults[:_NAMED])}")
    return cases
