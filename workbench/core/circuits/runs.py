"""The two runs that patching mixes: the base, which is run again, and the source, from which activations come.

Values here have no batch axis, so positions are always the axis before the last.
"""

from collections.abc import Callable, Collection, Mapping
from functools import cached_property, partial
from os.path import commonprefix

import torch
from torch import Tensor

from workbench.core.circuits.alignment import align
from workbench.core.circuits.cases import Case
from workbench.core.circuits.views import Outset
from workbench.core.errors import WorkbenchError
from workbench.core.events import Job, Progress
from workbench.core.inspection.readout import Target, centred_row
from workbench.core.inspection.reference_text import reference_text
from workbench.core.model.abilities import Ability
from workbench.core.model.cache import Past
from workbench.core.model.memo import Shelf
from workbench.core.model.model import Model
from workbench.core.model.passes import Hook, Pass
from workbench.core.text.prompts import Input

Sites = dict[str, Tensor]
_KEPT = ("resid_pre", "attn.k", "attn.v", "attn.z", "mlp.post", "resid_post")
_PATCHED = ("resid_pre", "attn.z", "mlp.post")
_SUMMED = ("attn.out", "resid_mid", "mlp.out")  # needed only where a norm follows each sum
_MEAN_ROWS = 32
_RECORDED = Shelf[Sites](300_000_000, lambda sites: sum(each.nbytes for each in sites.values()))


def site_name(layer: int, site: str) -> str:
    return f"blocks.{layer}.{site}"


class Metric:
    """The answer's logit less the rival's, or less the mean logit. That takes one row of the head, not the whole."""

    def __init__(self, model: Model, target: Target) -> None:
        head, bias, (answer, *rival) = model.network.unembedding, model.network.head_bias, target.tokens
        self._norm, self.tokens, others = (
            model.network.final_norm,
            tuple(target.tokens),
            slice(model.tokenizer.vocab_size),
        )
        self._row = head[answer].float() - head[rival[0]].float() if rival else centred_row(model, answer)
        self._bias = 0.0 if bias is None else bias[answer].float() - bias[rival or others].float().mean()

    def __call__(self, final: Tensor) -> Tensor:
        """Of last residuals [..., D]."""
        metric: Tensor = self._norm(final).float() @ self._row + self._bias
        return metric


def _record(model: Model, embed: Callable[[Pass], Tensor], metric: Metric | None) -> Job[Sites]:
    """Each site's mean over the rows and, given a metric, its gradient at the sites that are patched."""
    network, sites, tracked = model.network, Sites(), Sites()
    layers = range(network.config.layers)
    kept = _KEPT if network.can(Ability.ADDITIVE_RESIDUAL) else _KEPT + _SUMMED

    def keep(name: str, x: Tensor) -> None:
        sites[name] = x.detach()[0] if len(x) == 1 else x.mean(0)
        if metric and name.endswith(_PATCHED):
            tracked[name] = x

    names = ["embed", *(site_name(layer, site) for layer in layers for site in kept)]
    names += [each.sites[0] for each in model.dictionaries]
    call = model.call(hooks={name: partial(keep, name) for name in names})
    x = embed(call).detach().requires_grad_(bool(metric))
    for layer in layers:
        yield None
        with torch.set_grad_enabled(bool(metric)):
            x = network.run(x, call, layer, layer + 1)
    if metric:
        with torch.enable_grad():
            found = torch.autograd.grad(metric(x[0, -1]), list(tracked.values()))
        sites |= {f"{name}.gradient": each[0].float() for name, each in zip(tracked, found, strict=True)}
    return sites


def recorded(model: Model, given: Input | None, metric: Metric | None = None) -> Job[Sites]:
    """A run's activations or, for None, their mean at each position of ordinary text."""
    key = model.changes, given and given.digest
    if (sites := model.memo.get(_RECORDED, (*key, metric and metric.tokens))) is None:
        if given is None:
            rows = model.tensor((yield from reference_text(model))[:_MEAN_ROWS])
            yield Progress("Taking the mean of ordinary text")
        embed = partial(model.embed, given) if given else partial(model.network.embed, rows)
        sites = yield from _record(model, embed, metric)
        for tokens in {None, metric and metric.tokens}:
            model.memo.put(_RECORDED, sites, (*key, tokens))
    return sites


class Runs:
    def __init__(self, model: Model, case: Case, denoising: bool, prompt: Sites, contrast: Sites) -> None:
        self.model, self.network, self.case = model, model.network, case
        self.metric_of = Metric(model, case.target)
        self.layers = range(model.network.config.layers)
        self._base, self._source = (contrast, prompt) if denoising else (prompt, contrast)
        self.length = len(self._base["embed"])
        self.metric, self.contrast_metric = (
            float(self.metric_of(each[site_name(self.layers[-1], "resid_post")][partner]))
            for each, partner in ((prompt, -1), (contrast, -1 if case.contrast else self._mean_places(contrast)[-1]))
        )
        self.base_metric = self.contrast_metric if denoising else self.metric
        if case.contrast is None:
            self.given, self.partners, self.first = case.prompt, self._mean_places(contrast), 0
            return
        self.given, other = (case.contrast, case.prompt) if denoising else (case.prompt, case.contrast)
        self.partners = align(self.given.ids, other.ids)
        shared = len(commonprefix([self.given.ids, other.ids]))  # noqa: RUF071  (ids, not paths)
        moved = (place for place, partner in enumerate(self.partners) if place != partner)
        # The runs agree before this position, so no pass needs to compute those again.
        self.first = min(shared, self.length - 1, *case.noise, *moved)

    def _mean_places(self, mean: Sites) -> list[int]:
        return [min(place, len(mean["embed"]) - 1) for place in range(self.length)]

    def outset(self, against: str) -> Outset:
        answer, *rival = self.case.target.labels
        return Outset(self.case.aligned, answer, next(iter(rival), None), against, self.metric, self.contrast_metric)

    def base(self, layer: int, site: str) -> Tensor:
        """From position `first` on, as are all values that follow."""
        return self._base[site_name(layer, site) if layer >= 0 else "embed"][..., self.first :, :]

    def source(self, layer: int, site: str) -> Tensor:
        """At the partners of the base's positions. Layer -1 is the embedding."""
        return self._source[site_name(layer, site) if layer >= 0 else "embed"].index_select(-2, self._later_partners)

    @cached_property
    def _later_partners(self) -> Tensor:
        return self.model.tensor(self.partners[self.first :])

    def change(self, layer: int, site: str) -> Tensor:
        return self.source(layer, site).float() - self.base(layer, site).float()

    def entering(self, layer: int) -> Tensor:
        """The base's residual as it comes to a layer, before any intervention there."""
        return self.base(layer - 1, "resid_post")

    def call(self, hooks: Mapping[str, Hook] = {}) -> Pass:
        """A pass from position `first` on."""
        return self.model.call(hooks=hooks, cache=self._past)

    @cached_property
    def _past(self) -> Past | None:
        def before(layer: int, site: str) -> Tensor:
            return self._base[site_name(layer, site)][None, :, : self.first]

        layers = {layer: (before(layer, "attn.k"), before(layer, "attn.v")) for layer in self.layers}
        return Past(layers, keeps=False) if self.first else None

    def gradient(self, layer: int, site: str) -> Tensor:
        """Of the metric, in the base run. The runs must have been made `with_gradients`."""
        return self.base(layer, f"{site}.gradient")

    def attended(self, layer: int, x: Tensor, reading: Collection[str]) -> Tensor:
        """The change in every head's output [n, heads, T, head_width] if some of q, k and v read x [n, T, D].

        Those that are not `reading` read the base's residual.
        """
        seen: list[Tensor] = []

        def from_the_base(rows: Tensor) -> Tensor:
            return rows[:1].expand_as(rows)

        hooks: dict[str, Hook] = {site_name(layer, f"attn.{x}"): from_the_base for x in "qkv" if x not in reading}
        hooks[site_name(layer, "attn.z")] = seen.append
        x = torch.cat([self.entering(layer)[None], x.to(self.network.token_table.dtype)])
        self.network.run(x, self.call(hooks), layer, layer + 1, only=slice(0))  # nothing after attention is needed
        return seen[0][1:].float() - seen[0][0].float()

    def carried(self, layer: int, part: str, changes: Tensor, positions: list[int] | slice = slice(None)) -> Tensor:
        """What is left of changes to the residual after a layer's `attn` or `mlp` has added what it did in the base.

        All of it, unless a norm follows the sum.
        """
        block = self.network.get_submodule(f"blocks.{layer}")
        if self.network.config.layer_designs[layer].norms == "before":
            return changes
        norm = block.get_submodule("attn_norm" if part == "attn" or self.network.config.shared_norm else "mlp_norm")
        before = self.base(layer, "resid_pre" if part == "attn" else "resid_mid")
        total = (before + self.base(layer, f"{part}.out"))[positions]
        moved: Tensor = norm(total + changes.to(total.dtype)).float() - norm(total).float()
        return moved


def runs_of(model: Model, case: Case, denoising: bool = False, with_gradients: bool = False) -> Job[Runs]:
    """Noising runs the prompt, and takes activations from the contrast. Denoising does the reverse."""
    if denoising and case.contrast is None:
        raise WorkbenchError("The mean is not a run, so nothing can be restored in it. Give a contrast, or noise.")
    metric = Metric(model, case.target) if with_gradients else None
    prompt = yield from recorded(model, case.prompt, None if denoising else metric)
    contrast = yield from recorded(model, case.contrast, metric if denoising else None)
    return Runs(model, case, denoising, prompt, contrast)
