"""The oracle for circuits: a transformers model with plain hooks, and one whole pass for each measurement."""

import torch
from transformers import AttentionInterface


class Hooked:
    """Sites are (layer, name), and values have no batch axis."""

    def __init__(self, reference):
        self.reference, self.seen, self._change = reference, {}, None
        AttentionInterface.register("hooked", self._attend)
        reference.set_attn_implementation("hooked")
        self.blocks = getattr(reference.base_model, "h", None) or reference.base_model.layers
        for layer, block in enumerate(self.blocks):
            down = next(
                getattr(block.mlp, x) for x in ("c_proj", "dense_4h_to_h", "down_proj") if hasattr(block.mlp, x)
            )
            for module, name in ((block, "residual"), (down, "neurons")):
                module.register_forward_pre_hook(
                    lambda _, inputs, layer=layer, name=name: (self._site(layer, name, inputs[0]), *inputs[1:])
                )

    def _site(self, layer, name, x):
        value = x[0].clone()
        self._change(layer, name, value)
        self.seen[layer, name] = value
        return value[None]

    def _attend(self, module, query, key, value, _mask, **_):
        layer, group = module.layer_idx, query.shape[1] // key.shape[1]
        query = self._site(layer, "query", query)
        key = self._site(layer, "key", key.repeat_interleave(group, 1))
        value = self._site(layer, "value", value.repeat_interleave(group, 1))
        scores = query @ key.mT / query.shape[-1] ** 0.5
        pattern = scores.masked_fill(torch.ones_like(scores).triu(1).bool(), -torch.inf).softmax(-1)
        return self._site(layer, "heads", self._site(layer, "pattern", pattern) @ value).transpose(1, 2), None

    def run(self, ids, tokens, change=lambda layer, name, x: None):
        """The logit of one token less another, and every site. `change` works in place."""
        self._change, self.seen = change, {}
        logits = self.reference(torch.tensor([ids]), use_cache=False).logits[0, -1]
        return float(logits[tokens[0]] - logits[tokens[1]]), self.seen

    def patched(self, ids, tokens, source, *places):
        """The metric when each (layer, name, index) comes from the source's sites."""

        def change(layer, name, x):
            for index in (place[2] for place in places if place[:2] == (layer, name)):
                x[index] = source[layer, name][index]

        return self.run(ids, tokens, change)[0]


def place_of(part, by="heads"):
    """One of the workbench's parts, as (layer, name, index)."""
    at = slice(None) if part.position is None else part.position
    which = slice(None) if part.index is None else part.index
    if part.kind in ("head", "attention"):
        return part.layer, "heads" if part.kind == "attention" else by, (which, at)
    return part.layer, "residual" if part.kind == "residual" else "neurons", (at, which)
