"""Estimating what each gate is worth, and along which edges, by integrated gradients.

All gates open together from 0 to 1, which takes the metric from the contrast's to the prompt's. The gradient along
the way shares that gap out among them. A single gradient would miss a head whose attention is saturated.
"""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from workbench.core.circuits.gating import FEATURES, GATED, gated_call, numbered, site_of
from workbench.core.circuits.graph_view import ANSWER, Edge
from workbench.core.circuits.runs import Runs, Sites, site_name
from workbench.core.circuits.views import INPUTS, Part
from workbench.core.events import Job
from workbench.core.inspection.attention import output_matrices
from workbench.core.inspection.units import keys_of, values_of

_STEPS, _STEPS_FROM_AFAR = 2, 5  # from a contrast, more rank no better; noise and the mean are farther off
_AFTER = {  # the sites that follow each gate
    "attn.z": ("attn.out", "resid_mid", ".z", ".q", ".k", ".v", "_input", ".result"),
    "mlp.post": ("mlp.in", "mlp.pre", "mlp.post", "mlp.out", "resid_post"),
}
_READ = ("resid_pre", "attn.q", "attn.k", "attn.v", "mlp.in")


class Attribution:
    """One row for each step along the way."""

    def __init__(self, runs: Runs, circuit: Sequence[Part] = ()) -> None:
        """Given a circuit, it takes one gradient, with that circuit's gates open and the rest shut."""
        self._runs, self._seen, passed = runs, Sites(), Sites()
        steps = 1 if circuit else _STEPS if runs.case.has_contrast else _STEPS_FROM_AFAR
        levels = runs.model.tensor([(step + 0.5) / steps for step in range(steps)])

        def on_gate(name: str, before: Tensor, after: Tensor) -> None:
            self._seen[name], passed[name] = before, after

        def gates(layer: int, site: str) -> Tensor:
            if circuit:
                return numbered(runs, circuit, layer, site)[None] < len(circuit)
            return levels.view(-1, *[1] * (3 if site == "attn.z" else 2))

        reads = {
            name: partial(self._seen.__setitem__, name)
            for n in runs.layers
            for name in map(partial(site_name, n), _READ)
        }
        for each in () if circuit else runs.model.dictionaries:
            if not each.reads.endswith(GATED):  # those are seen already
                reads[each.reads] = partial(self._seen.__setitem__, each.reads)
            reads[each.sites[0]] = lambda x, name=each.sites[0]: on_gate(name, x, x)  # type: ignore[assignment]
        with torch.enable_grad():
            x = runs.entering(0).repeat(len(levels), 1, 1).requires_grad_()
            final = runs.network.run(x, gated_call(runs, gates, on_gate, reads))
            metric = runs.metric_of(final[:, -1]).mean()
            self._at_the_end, *found = torch.autograd.grad(metric, [final, *passed.values()], retain_graph=True)
        self._levels, self._gradients = levels, dict(zip(passed, found, strict=True))

    def _carries(self, layer: int, site: str) -> Tensor:
        """What an open gate lets through: how the value differs from the contrast's."""
        return self._seen[site_name(layer, site)].detach().float() - self._runs.source(layer, site).float()

    def worth(self, site: str) -> Tensor:
        """[layers, heads, T] or [layers, T, neurons], in logits."""
        products = [(self._carries(n, site) * self._gradients[site_name(n, site)]).sum(0) for n in self._runs.layers]
        return torch.stack(products).sum(-1) if site == "attn.z" else torch.stack(products)

    def feature_worth(self, layer: int) -> Tensor:
        """[T, features], in logits."""
        return (self._carries(layer, FEATURES) * self._gradients[site_name(layer, FEATURES)]).sum(0)

    def _feature_read(self, part: Part) -> Tensor:
        """[steps, T, D]: the metric's gradient at the dictionary's input, through this feature alone."""
        dictionary, place = self._runs.model.dictionary(part.layer), (part.position or 0) - self._runs.first
        whole = self._seen[dictionary.reads].detach().float()
        with torch.enable_grad():
            x = whole[:, place].requires_grad_()
            wanted = self._gradients[dictionary.sites[0]][:, place, part.index]
            (gradient,) = torch.autograd.grad(dictionary.encode(x)[:, part.index] @ wanted, x)
        return torch.zeros_like(whole).index_copy_(1, self._runs.model.tensor([place]), gradient[:, None])

    def _written(self, part: Part, own: Tensor, matrix: Tensor) -> Tensor:
        """[steps, D]: what the part adds to the residual beyond the contrast's. `own` marks its gates."""
        place = (part.position or 0) - self._runs.first
        carried = self._carries(part.layer, site_of(part))
        if part.kind == "head":
            return carried[:, part.index, place] @ matrix[part.index]
        return (carried[:, place] * own[place]) @ matrix.T

    def _read_by(self, part: Part, own: Tensor) -> dict[str, Tensor]:
        """[steps, T, D] for each of its inputs: the metric's gradient there, through this part alone."""
        name, seen = site_name(part.layer, site_of(part)), self._seen
        wanted = (
            (self._gradients[name].movedim(0, -1) * own[..., None] * self._levels).movedim(-1, 0).to(seen[name].dtype)
        )

        def back(outputs: Tensor, gradient: Tensor, *sites: str) -> tuple[Tensor, ...]:
            inputs = [seen[site_name(part.layer, site)] for site in sites]
            with torch.enable_grad():  # as a sum: torch takes half a second to import its check of a given gradient
                return torch.autograd.grad((outputs * gradient).sum(), inputs, retain_graph=True)

        if part.kind != "head":
            return {"": back(seen[name], wanted, "mlp.in")[0].float()}
        sites = "attn.q", "attn.k", "attn.v"
        at_inputs = zip(INPUTS, sites, back(seen[name], wanted, *sites), strict=True)
        return {via: back(seen[site_name(part.layer, site)], x, "resid_pre")[0].float() for via, site, x in at_inputs}

    def edges(self, parts: Sequence[Part], tokens: Sequence[Part]) -> Job[list[Edge]]:
        """From each token and part to each later one and the answer. Without features, they sum to its worth."""
        runs, config, edges = self._runs, self._runs.network.config, list[Edge]()
        senders, places = list(tokens), [(each.position or 0) - runs.first for each in tokens]
        written = -runs.change(-1, "embed")[places].expand(len(self._levels), -1, -1)  # [steps, senders, D]

        def arrive(target: str, via: str, gradient: Tensor, count: int, first: int = 0) -> None:
            weights = (gradient[:, places[:count]] * written[:, :count]).sum((0, 2)).tolist()
            pairs = list(zip(senders, weights, strict=False))[first:]
            edges.extend(Edge(str(x), target, via, weight) for x, weight in pairs if weight)

        def features_at(layer: int, sites: tuple[str, ...], since: int, until: int) -> None:
            """Of a dictionary that writes one of these sites. Senders `since` to `until` are those just before it."""
            nonlocal written
            here = [x for x in parts if (x.kind, x.layer) == ("feature", layer)]
            if not (here and (dictionary := runs.model.dictionary(layer)).writes.endswith(sites)):
                return
            is_output = dictionary.reads.endswith(".out")
            for part in here if keys_of(runs.model, "feature", layer) is not None else ():
                count = since if dictionary.reads.endswith("mlp.in") else until
                arrive(str(part), "", self._feature_read(part), count, since * is_output)
            places.extend((part.position or 0) - runs.first for part in here)
            indices = [part.index or 0 for part in here]
            carried = self._carries(layer, FEATURES)[:, places[-len(here) :], indices, None]
            written = torch.cat([written, carried * values_of(runs.model, "feature", layer, indices)], 1)
            senders.extend(here)

        for layer in runs.layers:
            features_at(layer, ("resid_pre",), 0, len(senders))
            below = len(senders)
            for site in ("attn.z", "mlp.post"):
                yield None
                here = [(n, x) for n, x in enumerate(parts) if (x.layer, site_of(x)) == (layer, site)]
                # In a parallel block the feed-forward layer does not read the heads beside it.
                count = below if config.parallel and config.layer_designs[layer].norms == "before" else len(senders)
                since = len(senders)
                if here:
                    numbers = numbered(runs, parts, layer, site)
                    matrix = output_matrices(runs.model, layer) if site == "attn.z" else runs.model.value_matrix(layer)
                    for number, part in here:
                        for via, gradient in self._read_by(part, numbers == number).items():
                            arrive(str(part), via, gradient, count)
                    new = torch.stack([self._written(part, numbers == number, matrix) for number, part in here], 1)
                    written, senders = torch.cat([written, new], 1), senders + [part for _, part in here]
                    places += [(part.position or 0) - runs.first for _, part in here]
                written = -runs.carried(layer, site.partition(".")[0], -written, places)
                features_at(layer, _AFTER[site], since, len(senders))
        arrive(ANSWER, "", self._at_the_end.float(), len(senders))
        return edges
