"""Making interventions, and seeing what they do."""

import math
import re
from pathlib import Path

import torch
from torch import Tensor

from workbench.core.errors import WorkbenchError
from workbench.core.evaluation.loss import token_losses
from workbench.core.events import Job, Progress
from workbench.core.inspection.directions import Direction, open_direction
from workbench.core.inspection.reading import read, token_limit
from workbench.core.inspection.reference_text import reference_text, remembered, scored_text
from workbench.core.inspection.units import over_texts
from workbench.core.model.interventions import Intervention
from workbench.core.model.model import Model
from workbench.core.model.sites import Unit
from workbench.core.text.prompts import Prompt

_SHIFTS, _PERPLEXITY_ROWS, _USUAL_ROWS = 5, 8, 128
_CHANGE = re.compile(r"(.+?)\s*([*=+-])\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*(?:@([^@]*))?", re.IGNORECASE)
_FORMS = "L3.N5*0 to scale, L3.N5=4 to pin, or L3.N5+2 to steer"


def parsed_positions(text: str, model: Model) -> tuple[int, ...] | None:
    """From `0-3,7`, or `5-` for all from 5 on. None, for an empty text, stands for all."""
    found, context = set[int](), model.network.config.context
    for part in filter(None, text.replace(" ", "").split(",")):
        match = re.fullmatch(r"(\d{1,9})(-(\d{1,9})?)?", part)
        last = match and int(match[3] or (context - 1 if match[2] else match[1]))
        if not (match and last is not None and int(match[1]) <= last < context):
            raise WorkbenchError(f"Write positions as 0-3,7 or 5-, below {context:,}, and not as {part!r}.")
        found.update(range(int(match[1]), last + 1))
    return tuple(sorted(found)) or None


def usual_size(model: Model, unit: Unit) -> Job[float]:
    """Its largest coefficient on the reference text. For one that hardly fires there, that of a typical neighbour."""

    def measured() -> Job[Tensor]:
        texts = (yield from reference_text(model))[:_USUAL_ROWS].tolist()
        (peaks,) = yield from over_texts(
            model.base.rough, texts, [unit.site], lambda x: x[1:].amax(0), "Measuring sizes"
        )
        return torch.stack(peaks).amax(0).cpu()

    name = model.dictionary(unit.layer).digest if unit.kind == "feature" else unit.layer
    peaks = yield from remembered(model, f"usual-sizes-{name}", measured)
    return float(peaks[unit.index].maximum(peaks[peaks > 0].median().nan_to_num(1)))


def intervene(model: Model, change: str, prompt: Prompt = "", token: int = -1) -> Job[Model]:
    """The model with one more intervention.

    `L3.N5*0` zeroes a neuron, `L3.H2*1.5` scales a head, and `L3.F5=4` pins a feature's coefficient.
    `L3.H2=1` pins a head at that multiple of its own output on this token of the prompt.
    `L3.N5+2` adds twice a neuron's usual size, and `FILE.safetensors-2` takes away twice a saved direction's.
    `@0-3,7` after any of these limits it to those positions.
    """
    if not (match := _CHANGE.fullmatch(change.strip())) or not math.isfinite(level := float(match[3])):
        raise WorkbenchError(f"{change!r} is not an intervention. Write {_FORMS}.")
    name, sign, positions = match[1], match[2], parsed_positions(match[4] or "", model)
    level = -level if sign == "-" else level
    if sign in "+-" and name.casefold().endswith(".safetensors"):
        return steer(model, open_direction(Path(name).expanduser()), level, positions)
    unit = Unit.parse(name)
    model.check(unit)
    value = None
    if sign in "+-":
        if unit.kind == "head":
            raise WorkbenchError(f"A head has no one direction to steer by. Scale it, as in {unit}*2.")
        value = torch.tensor([(yield from usual_size(model, unit))])
        made = Intervention(unit.site, "add", level, value, unit.index, positions, str(unit))
        return model.with_interventions([*model.interventions, made])
    if sign == "=" and unit.kind == "head":
        free = model.with_interventions([each for each in model.interventions if each.unit != unit])
        reading = yield from read(free, prompt)
        value = reading.at(unit.layer, "attn.z")[unit.index, reading.place(token)].clone()
    made = Intervention(unit.site, "scale" if sign == "*" else "set", level, value, unit.index, positions)
    return model.with_interventions([*model.interventions, made])


def steer(model: Model, direction: Direction, amount: float, positions: tuple[int, ...] | None = None) -> Model:
    """The model with so many usual sizes of a direction added, in place of any earlier steering by that name."""
    direction.check(model)
    return model.with_interventions([*model.interventions, direction.steering(amount, positions)])


def steering_cost(model: Model) -> Job[tuple[float, float]]:
    """The perplexity of the reference text, or of a task's answers, without the interventions and with them."""
    (rows, counted), found = map(model.tensor, (yield from scored_text(model, _PERPLEXITY_ROWS))), list[float]()
    for each in (model.with_interventions(()), model):
        yield Progress("Measuring perplexity", len(found), 2)
        found.append(float(token_losses(each.logits(rows[:, :-1]), rows[:, 1:])[counted.flatten()].mean().exp()))
    return found[0], found[1]


def activation(model: Model, prompt: Prompt, site: str) -> Tensor:
    """A site's value on a prompt, in one row: what another run can take, or be given the mean of."""
    given, seen = model.input(prompt), list[Tensor]()
    if len(given.ids) > (limit := token_limit(model)):
        raise WorkbenchError(f"The prompt has {len(given.ids):,} tokens, and {limit:,} can be inspected.")
    network, call = model.network, model.call(hooks={site: seen.append})
    network.final_norm(network.run(model.embed(given, call), call), call, "final_norm.scale")
    return seen[0]


def shifts(model: Model, prompt: Prompt) -> Job[list[tuple[str, float, float]]]:
    """(token, probability without the interventions, with them) for the likeliest next tokens of either."""
    before = (yield from read(model.with_interventions(()), prompt)).last_logits.softmax(-1)
    after = (yield from read(model, prompt)).last_logits.softmax(-1)
    either = before.maximum(after)[: model.tokenizer.vocab_size]
    ids = either.topk(min(_SHIFTS, len(either))).indices.tolist()
    return [(model.tokenizer.label(token), float(before[token]), float(after[token])) for token in ids]
