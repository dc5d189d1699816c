"""Recording a pass as steps. The numbers are taken at the model's sites, or made by its own modules between them."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from workbench.core.errors import WorkbenchError
from workbench.core.events import Job
from workbench.core.inspection.attention import mask_of
from workbench.core.inspection.reading import Reading, read
from workbench.core.inspection.views import Floats
from workbench.core.model.abilities import Ability
from workbench.core.model.config import ModelConfig
from workbench.core.model.experts import route
from workbench.core.model.model import Model
from workbench.core.model.positions import rope_table, sinusoids
from workbench.core.model.sites import Unit
from workbench.core.model.transformer import Block, Norm
from workbench.core.text.prompts import Prompt
from workbench.core.walkthrough import operations as ops
from workbench.core.walkthrough.steps import ATTENTION, FEED_FORWARD, INPUT, OUTPUT, Step, Walk

CANDIDATES = 10
_SITES = (
    *("resid_pre", "attn.q", "attn.k", "attn.v", "attn.scores", "attn.pattern", "attn.z", "attn.out", "resid_mid"),
    *("mlp.in", "mlp.pre", "mlp.post", "mlp.out", "resid_post"),
)
_CHANGED = 0.02  # of a step's largest number. Less may be rounding, in bf16.


def floats(x: Tensor) -> Floats:
    return x.detach().float().cpu().numpy()


class _Recorder:
    def __init__(self, model: Model, labels: list[str]) -> None:
        self.model, self.config, self.labels = model, model.network.config, labels
        self.steps: list[Step] = []
        self.stage, self.changes = INPUT, ""

    def add(
        self,
        kind: str,
        operation: ops.Operation,
        *inputs: Step,
        seen: Tensor | None = None,
        columns: Sequence[str] = (),
        rows: Sequence[str] = (),
        **facts: Any,
    ) -> Step:
        """`seen` is what the model had there. Where an intervention made that differ, it is a step of its own."""
        rows = rows or (inputs[0].rows if inputs else self.labels)
        expected = operation.compute(*(each.values for each in inputs)) if seen is None or self.changes else None
        values = expected if seen is None else floats(seen)
        assert values is not None
        if expected is None or seen is None or not (changed := self._differences(expected, values)).any():
            self.steps.append(
                Step(kind, self.stage, values.astype(np.float32), rows, operation, inputs, columns, facts)
            )
            return self.steps[-1]
        unchanged = np.where(np.isnan(expected), values, expected).astype(np.float32)
        before = Step(kind, self.stage, unchanged, rows, operation, inputs, columns, facts)
        about: dict[str, object] = {"changes": self.changes, "columns": before.axes[1]}
        origin = ops.Intervened(self.changes, changed)
        self.steps += [before, Step("intervention", self.stage, values.copy(), rows, origin, (before,), columns, about)]
        return self.steps[-1]

    def _differences(self, expected: Floats, values: Floats) -> NDArray[np.bool_]:
        known, least = np.isfinite(expected) & np.isfinite(values), _CHANGED if self.model.precision != "fp32" else 1e-4
        expected, values = np.where(known, expected, 0), np.where(known, values, 0)
        return np.abs(expected - values) > least * np.abs(values).max() + 1e-6

    def enter(self, stage: str, sites: tuple[str, ...] = (), head: int = 0) -> None:
        """The interventions that can show in a stage are those at these sites, but for another head's."""
        written = {site: each.writes for each in self.model.dictionaries for site in each.sites}  # by a feature
        here = [each for each in self.model.interventions if written.get(each.site, each.site).startswith(sites)]
        own = [x for x in here if not (x.site.endswith(".z") and x.unit and x.unit.index != head)]
        self.stage, self.changes = stage, ", ".join(map(str, own))

    def norm(self, kind: str, norm: Norm, x: Step, seen: Tensor | None = None, **facts: Any) -> Step:
        bias = None if norm.bias is None else floats(norm.bias)
        centred = "" if bias is None else "Each row's mean is taken away first."
        formula = "x ÷ rms(x) × gain" if bias is None else "(x − mean) ÷ std × gain + bias"
        operation = ops.Norm(floats(norm.weight), bias, norm.eps)
        return self.add(kind, operation, x, seen=seen, centred=centred, norm=formula, **facts)


def _linear(module: nn.Module, rows: slice = ops.ALL) -> ops.Linear:
    weights = {name: floats(x[rows]) for name, x in module.named_parameters()}
    return ops.Linear(weights["weight"], weights.get("bias"))


def _way_in(walk: _Recorder, reading: Reading) -> Step:
    network, config, ids = walk.model.network, walk.config, walk.model.tensor(reading.ids)
    origin = ops.Given("the token's number in the vocabulary")
    tokens = walk.add(
        "tokens", origin, seen=ids[:, None], columns=["id"], vocabulary=f"{walk.model.tokenizer.vocab_size:,}"
    )
    table = network.token_table[ids] if reading.input.embeddings is None else reading.input.embeddings
    x = walk.add(
        "embeddings",
        ops.Given("looked up in the token table, at the row of that id"),
        tokens,
        seen=table,
        width=config.width,
    )
    places = torch.arange(len(ids), device=ids.device)
    if network.position_table is not None:
        positions = walk.add(
            "positions", ops.Given("looked up in the position table"), seen=network.position_table[places]
        )
    elif config.positions == "sinusoidal":
        positions = walk.add(
            "sinusoids", ops.Given("a sine or cosine of the position"), seen=sinusoids(places, config.width)
        )
    else:
        return walk.add("start", ops.Sum(), x, seen=reading.sites["embed"]) if walk.changes else x
    return walk.add("placed", ops.Sum(), x, positions, seen=reading.sites["embed"])


def _rotation(config: ModelConfig, count: int) -> ops.Rotation:
    channels = np.arange(config.rotary_width)
    pairs = channels.reshape(-1, 2).T if config.rotary_interleaved else channels.reshape(2, -1)
    return ops.Rotation(floats(rope_table(config, torch.arange(count)[None])[0, :, 0].angle()), pairs)


def _attention(walk: _Recorder, block: Block, x: Step, seen: dict[str, Tensor], head: int, mask: Tensor) -> Step:
    config, width, labels = walk.config, walk.config.head_width, walk.labels
    shared = head * config.kv_heads // config.heads
    group = f" {config.heads // config.kv_heads} heads share them." * (config.kv_heads < config.heads)
    made = {}
    for part, start, own in zip(
        "qkv", np.cumsum([0, *config.qkv_widths]).tolist(), (head, shared, shared), strict=False
    ):
        norm = {"q": block.attn.q_norm, "k": block.attn.k_norm}.get(part)
        turns, final = config.positions == "rotary" and part != "v", seen[f"attn.{part}"][own]
        rows = slice(start + own * width, start + (own + 1) * width)
        step = walk.add(
            part, _linear(block.attn.qkv, rows), x, seen=None if norm or turns else final, head=head, group=group
        )
        if norm:
            step = walk.norm("head-norm", norm, step, None if turns else final, part=part.upper())
        if turns:
            step = walk.add("rotary", _rotation(config, len(labels)), step, seen=final, part=part.upper())
        made[part] = step
    scores = walk.add("scores", ops.Scores(), made["q"], made["k"], columns=labels, width=width)
    bias = {
        "alibi": " ALiBi also lowers each score by its distance.",
        "relative": " A learned bias for the distance is added.",
    }
    window = f" This layer also looks no more than {config.window} tokens back." * (block.design.attention == "sliding")
    masked = walk.add(
        "mask",
        ops.Mask(floats(mask)),
        scores,
        seen=seen["attn.scores"][head],
        columns=labels,
        more=bias.get(config.positions, "") + window,
    )
    pattern = walk.add("softmax", ops.Softmax(), masked, seen=seen["attn.pattern"][head], columns=labels)
    mixed = walk.add("mix", ops.Mix(), pattern, made["v"], seen=seen["attn.z"][head])
    heads = seen["attn.z"].transpose(0, 1).flatten(1)
    every = walk.add("heads", ops.SideBySide(head, config.heads), mixed, seen=heads, heads=config.heads)
    return walk.add("attention-out", _linear(block.attn.out), every, seen=seen["attn.out"])


def _feed_forward(walk: _Recorder, block: Block, x: Step, seen: dict[str, Tensor], layer: int) -> Step:
    mlp, config, post = block.mlp, walk.config, seen["mlp.post"]
    matches = walk.add("keys", _linear(mlp.gate or mlp.up), x, seen=seen["mlp.pre"], neurons=f"{config.mlp_width:,}")
    is_last = not (mlp.gate or mlp.router)
    fired = walk.add(
        "activation", ops.Function(config.activation), matches, seen=post if is_last else None, name=config.activation
    )
    if mlp.gate:
        second = walk.add("second-keys", _linear(mlp.up), x)
        fired = walk.add("gate", ops.Product(), fired, second, seen=None if mlp.router else post)
    if mlp.router:
        logits = walk.add("router", _linear(mlp.router), x, experts=config.experts)
        kept = int(route(torch.arange(config.experts)[None].float(), None).count_nonzero())
        shares = walk.add("routing", ops.Softmax(kept=kept), logits, kept=kept)
        fired = walk.add("experts", ops.Product(), fired, shares, seen=post)
    if not (updates := [each for each in walk.model.updates if each.layer == layer]):
        return walk.add("values", _linear(mlp.down), fired, seen=seen["mlp.out"])
    plain = walk.add("values", _linear(mlp.down), fired)
    shares = walk.add("edit-keys", ops.Linear(floats(torch.cat([each.keys for each in updates]))), fired)
    change = walk.add("edit-values", ops.Linear(floats(torch.cat([each.values for each in updates]).T)), shares)
    return walk.add("edited", ops.Sum(), plain, change, seen=seen["mlp.out"])


def _block(walk: _Recorder, x: Step, reading: Reading, layer: int, head: int) -> Step:
    network, seen = walk.model.network, dict[str, Tensor]()
    hooks = {
        f"blocks.{layer}.{site}": partial(lambda site, value: seen.__setitem__(site, value[0]), site) for site in _SITES
    }
    entering = reading.at(layer - 1, "resid_post") if layer else reading.sites["embed"]
    network.run(entering[None], walk.model.call(hooks=hooks), layer, layer + 1)
    block = network.blocks[layer]
    assert isinstance(block, Block)
    after, second_norm = block.design.norms == "after", block.mlp_norm or block.attn_norm
    walk.enter(ATTENTION, tuple(f"blocks.{layer}.{site}" for site in ("resid_pre", "attn", "resid_mid")), head)
    if layer:
        x = walk.add("earlier", ops.Given("made by the earlier blocks, in the same way"), x, seen=entering, layer=layer)
    if not (layer and torch.equal(entering, seen["resid_pre"])):
        x = walk.add("residual", ops.Sum(), x, seen=seen["resid_pre"])
    normed = x if after else walk.norm("norm", block.attn_norm, x)
    written = _attention(walk, block, normed, seen, head, mask_of(reading, layer, head))
    middle = walk.add("attention-sum", ops.Sum(), x, written, seen=None if after else seen["resid_mid"])
    middle = walk.norm("norm", block.attn_norm, middle, seen["resid_mid"]) if after else middle
    if not network.can(Ability.NEURONS):
        walk.enter(ATTENTION, (f"blocks.{layer}.resid_post",), head)
        if after:
            return walk.norm("norm", second_norm, middle, seen["resid_post"])
        is_same = torch.equal(seen["resid_mid"], seen["resid_post"])  # unless an intervention comes between
        return middle if is_same else walk.add("residual", ops.Sum(), middle, seen=seen["resid_post"])
    walk.enter(FEED_FORWARD, (f"blocks.{layer}.mlp", f"blocks.{layer}.resid_post"))
    source = x if block.parallel and not after else middle
    if walk.changes and not np.array_equal(source.values, floats(seen["mlp.in"])):
        source = walk.add("residual", ops.Sum(), source, seen=seen["mlp.in"])
    written = _feed_forward(walk, block, source if after else walk.norm("norm", second_norm, source), seen, layer)
    end = walk.add("feed-forward-sum", ops.Sum(), middle, written, seen=None if after else seen["resid_post"])
    return walk.norm("norm", second_norm, end, seen["resid_post"]) if after else end


def _way_out(walk: _Recorder, x: Step, reading: Reading, token: int, layer: int, seed: int) -> int:
    model, network = walk.model, walk.model.network
    walk.enter(OUTPUT)
    final, last = reading.at(reading.layers[-1], "resid_post"), reading.layers[-1]
    if layer < last:
        x = walk.add("later", ops.Given("made by the later blocks, in the same way"), x, seen=final, count=last - layer)
    row = walk.add("last", ops.OneRow(token), x, rows=[walk.labels[token]], token=walk.labels[token])
    normed = walk.norm("norm", network.final_norm, row, network.final_norm(final[token, None]))
    logits = (reading.last_logits if token == len(final) - 1 else network.unembed(final[token]))[
        : model.tokenizer.vocab_size
    ]
    ranked, order = logits.sort(descending=True)
    top, chances = order[:CANDIDATES], ranked.softmax(-1)
    names, bias = list(map(model.tokenizer.label, top.tolist())), network.head_bias
    head = ops.Linear(floats(network.unembedding[top]), None if bias is None else floats(bias[top]))
    shown = walk.add("logits", head, normed, seen=logits[None, top], columns=names, vocabulary=f"{len(logits):,}")
    softmax = ops.Softmax(float(ranked[CANDIDATES:].logsumexp(0)))
    shares = walk.add("probabilities", softmax, shown, seen=chances[None, :CANDIDATES], columns=names)
    roll = np.random.default_rng([seed, token]).random()
    rank = min(len(order) - 1, int((chances.cumsum(0) < roll).sum()))
    drawn, further = int(order[rank]), f" (number {rank + 1:,} in the list)" * (rank >= CANDIDATES)
    walk.add(
        "draw",
        ops.RunningTotal(),
        shares,
        columns=names,
        roll=f"{roll:.3f}",
        token=model.tokenizer.label(drawn),
        further=further,
    )
    return drawn


def _cache(walk: _Recorder, reading: Reading, token: int, layer: int, head: int) -> None:
    config, keys = walk.config, reading.of_head(layer, "attn.k", head)[0, : token + 1]
    each = 2 * config.layers * config.kv_heads * config.head_width
    facts: dict[str, Any] = {"each": f"{each:,}", "total": f"{each * len(keys):,}", "head": head, "layer": layer}
    walk.add(
        "cache", ops.Given("kept from when that token was read"), seen=keys, rows=walk.labels[: token + 1], **facts
    )


def walk_through(
    model: Model, prompt: Prompt, layer: int = 0, head: int = 0, token: int = -1, seed: int = 0
) -> Job[Walk]:
    """Every step from the tokens to the draw after one of them, with one block and one of its heads opened up.

    Of a long prompt it takes the end that every view reads, and keeps only that head's squares of tokens.
    """
    model.network.require("The walkthrough", Ability.CAUSAL, Ability.ATTENTION)
    Unit("head", layer, head).check(model.network.config)
    if model.network.config.prefix:
        raise WorkbenchError("The walkthrough cannot show the keys and values that prefix tuning adds.")
    reading = yield from read(model, prompt)
    walk, token = _Recorder(model, reading.labels), reading.place(token)
    walk.enter(INPUT, ("embed",))
    x = _block(walk, _way_in(walk, reading), reading, layer, head)
    yield None
    drawn = _way_out(walk, x, reading, token, layer, seed)
    _cache(walk, reading, token, layer, head)
    residuals = torch.stack(
        [reading.sites["embed"][token], *(reading.at(n, "resid_post")[token] for n in reading.layers)]
    )
    guesses = model.network.unembed(residuals)[:, : model.tokenizer.vocab_size].argmax(-1).tolist()
    return Walk(
        walk.steps,
        reading.labels,
        token,
        layer,
        head,
        floats(residuals),
        list(map(model.tokenizer.label, guesses)),
        drawn,
    )
