"""Causal tracing (Meng et al. 2022): corrupt the subject, restore one clean state, and see how much answer returns."""

from dataclasses import replace
from functools import partial
from time import perf_counter

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from workbench.core.errors import WorkbenchError
from workbench.core.events import Job, Progress, relabel
from workbench.core.inspection.readout import target
from workbench.core.inspection.views import TRACE_ROLES, TRACED, AverageTrace, Trace
from workbench.core.model.abilities import Ability
from workbench.core.model.cache import Past
from workbench.core.model.interventions import Intervention
from workbench.core.model.memo import Shelf
from workbench.core.model.model import Model
from workbench.core.text.facts import Fact, find_subject, token_at
from workbench.core.text.prompts import Special, as_prompt, text_of
from workbench.core.text.records import Items

DRAWS, NOISE_STDS, MAX_TOKENS = 10, 3, 64
_STD = Shelf[float]()
_WINDOW_SHARE = 10 / 48  # of the layers: the paper restores ten of GPT-2 XL's at a time
_SITES = dict(zip(TRACED, ("resid_post", "mlp.out", "attn.out"), strict=True))


def window_of(layers: int) -> int:
    return max(1, int(layers * _WINDOW_SHARE + 0.5))


def subject_noise(model: Model, count: int, seed: int) -> Tensor:
    """[DRAWS, count, width]"""
    std = model.memo.once(_STD, lambda: float(model.network.token_table[: model.tokenizer.vocab_size].std()))
    draws = torch.randn(DRAWS, count, model.network.config.width, generator=torch.Generator().manual_seed(seed))
    return model.tensor(draws * NOISE_STDS * std)


class _Runs:
    """The clean run and the corrupted ones, from which every restored run starts as late as it can."""

    def __init__(self, model: Model, ids: list[int], subject: range, seed: int) -> None:
        self._model, self._network = model, model.packed.network
        self.seen: dict[str, Tensor] = {}  # [1 + DRAWS, ...]: the clean run comes first
        self.layers = range(self._network.config.layers)
        sites = (*_SITES.values(), "resid_pre", "attn.k", "attn.v")
        names = [f"blocks.{layer}.{site}" for layer in self.layers for site in sites]
        noise = functional.pad(subject_noise(model, len(subject), seed), (0, 0, subject.start, len(ids) - subject.stop))
        corrupt = Intervention("embed", "add", value=noise, first_row=1)
        call = model.call(corrupt, hooks={name: partial(self.seen.__setitem__, name) for name in names})
        x = self._network.embed(model.tensor([ids] * (1 + DRAWS)), call)
        self.probabilities = self._network.unembed(self._network.run(x, call)[:, -1]).softmax(-1)

    def restored(self, kind: str, token: int, answer: int) -> Job[np.ndarray]:
        """[layers]: the answer's mean probability with this token's state restored around each layer."""
        site, count, network = _SITES[kind], len(self.layers), self._network
        size = 1 if kind == "residual" else window_of(count)
        windows = [range(max(0, n - size // 2), min(count, n - size // 2 + size)) for n in self.layers]
        x = self.seen["blocks.0.resid_pre"][:0, token:]  # [cells * DRAWS, tokens from this one, width]
        for layer in self.layers:
            yield None
            name, starting = f"blocks.{layer}", sum(window.start == layer for window in windows)
            clean = self.seen[f"{name}.{site}"][:1]
            if kind == "attention":
                x = torch.cat([x, *[self.seen[f"{name}.resid_pre"][1:, token:]] * starting])
            last = slice(-1 if layer == count - 1 else 0, None)  # nothing reads the last layer's other positions
            past_windows = DRAWS * sum(window.stop <= layer for window in windows)
            restore = Intervention(f"{name}.{site}", "take", value=clean, positions=(token,), first_row=past_windows)
            if len(x):
                keys, values = (self.seen[f"{name}.attn.{part}"][1:, :, :token] for part in "kv")
                matters = last.start == 0 or x.shape[1] == 1
                call = self._model.call(*[restore] * matters, cache=Past({layer: (keys, values)}, keeps=False))
                x = network.run(x, call, layer, layer + 1, only=last)
            if kind != "attention":  # these are added last, so a window's first layer needs no pass
                after = self.seen[f"{name}.resid_post"][1:, token:].clone()
                after[:, 0] += clean[0, token] - self.seen[f"{name}.{site}"][1:, token]
                x = torch.cat([x[:, last], *[after[:, last]] * starting])
        chances = network.unembed(x[:, -1]).softmax(-1)[:, answer]
        return chances.view(count, DRAWS).mean(1).cpu().numpy()


def _locate(model: Model, prompt: str | Special, subject: str, answer: str) -> tuple[list[int], range]:
    """The ids up to the token that stands for the answer, and the subject's places among them."""
    text, special = text_of(prompt).rstrip(), isinstance(prompt, Special)
    ids, (start, end) = model.encode(as_prompt(text, special)), find_subject(text, subject)
    first, last = (token_at(model.tokenizer, text, each, special) for each in (start + 1, end))
    doubled = len(model.tokenizer.start_ids) + len(model.tokenizer.encode(text, special)) - len(ids)
    ids += target(model, answer, after=ids).prefix if answer.strip() else []
    if len(ids) > (limit := min(MAX_TOKENS, model.network.config.context)):
        raise WorkbenchError(f"The prompt has {len(ids):,} tokens, and {limit} can be traced.")
    return ids, range(first - doubled, last - doubled + 1)


def early_recovery(model: Model, prompt: str, subject: str, answer: str) -> Job[float]:
    """The share of the answer's probability that the subject's last residual brings back, at the best early layer."""
    ids, span = _locate(model, prompt, subject, answer)
    runs, traced = _Runs(model, ids, span, seed=0), target(model, answer).tokens[0]
    restored = yield from runs.restored("residual", span[-1], traced)
    clean, corrupted = float(runs.probabilities[0, traced]), float(runs.probabilities[1:, traced].mean())
    return (float(restored[: (len(restored) + 1) // 2].max()) - corrupted) / clean


def trace(model: Model, prompt: str | Special, subject: str, answer: str = "", seed: int = 0) -> Job[Trace]:
    """Of the answer's first token, or the likeliest. Yields the Trace as it fills in."""
    started = perf_counter()
    model.network.require("Causal tracing", Ability.CAUSAL, Ability.NEURONS, Ability.ADDITIVE_RESIDUAL)
    model.require_unit_interventions("Causal tracing")
    ids, span = _locate(model, prompt, subject, answer)
    runs = _Runs(model, ids, span, seed)
    top = int(runs.probabilities[0, : model.tokenizer.vocab_size].argmax())
    traced = target(model, answer).tokens[0] if answer.strip() else top
    clean, corrupted = float(runs.probabilities[0, traced]), float(runs.probabilities[1:, traced].mean())
    maps = {kind: np.full((len(ids), len(runs.layers)), np.nan, np.float32) for kind in TRACED}
    labels = list(map(model.tokenizer.label, ids))
    names = model.tokenizer.label(traced), model.tokenizer.label(top)
    result = Trace(labels, (span.start, span.stop), *names, clean, corrupted, window_of(len(runs.layers)), maps, 0.0)
    cells = [(kind, token) for kind in TRACED for token in range(span.start, len(ids))]
    for kind in TRACED:
        maps[kind][: span.start] = corrupted  # these tokens never saw the noise
    for done, (kind, token) in enumerate(cells):
        yield replace(result, maps={name: values.copy() for name, values in maps.items()})
        yield Progress("Tracing", done, len(cells))
        maps[kind][token] = yield from runs.restored(kind, token, traced)
    return replace(result, seconds=perf_counter() - started)


def _by_role(result: Trace) -> np.ndarray:
    """[kinds, roles, layers]: the rise over the corrupted runs, and NaN for a role that no token has."""
    (start, stop), last = result.subject, len(result.labels) - 1
    roles = [[start], range(start + 1, stop - 1), [stop - 1], [stop][: stop <= last], range(stop + 1, last), [last]]
    effects = np.stack([result.maps[kind] for kind in TRACED]) - result.corrupted
    return np.stack([effects[:, list(each)].mean(1) if each else effects[:, 0] * np.nan for each in roles], axis=1)


def trace_facts(model: Model, facts: Items[Fact], seed: int = 0) -> Job[AverageTrace]:
    """Over the facts that the model knows. Yields the AverageTrace as it grows."""
    facts = facts.keeping(lambda fact: _locate(model, fact.prompt, fact.subject, fact.answer))
    yield from facts.notices()
    effects, average = [], None
    for seen, fact in enumerate(facts.items):
        yield Progress("Tracing facts", seen, len(facts.items))
        logits = model.packed.logits(
            [_locate(model, fact.prompt, fact.subject, fact.answer)[0]], logits_at=slice(-1, None)
        )
        if int(logits.argmax()) == target(model, fact.answer).tokens[0]:
            effects.append(
                _by_role((yield from relabel(trace(model, fact.prompt, fact.subject, fact.answer, seed), None)))
            )
            known = np.ma.masked_invalid(effects)
            means, errors = known.mean(0), 1.96 * known.std(0, ddof=1) / np.sqrt(known.count(0))
            by_kind = [
                dict(zip(TRACED, each.filled(np.nan).astype(np.float32), strict=True)) for each in (means, errors)
            ]
            yield (average := AverageTrace(TRACE_ROLES, by_kind[0], by_kind[1], known=len(effects), asked=seen + 1))
    if average is None:
        raise WorkbenchError(
            f"{model.name} knows none of these {len(facts.items):,} facts, so there is nothing to trace."
        )
    return replace(average, asked=len(facts.items))
