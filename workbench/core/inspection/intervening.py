"""Making interventions, and seeing what they do."""

import math
import re

from torch import Tensor

from workbench.core.errors import WorkbenchError
from workbench.core.events import Job
from workbench.core.inspection.reading import read, token_limit
from workbench.core.model.interventions import Intervention
from workbench.core.model.model import Model
from workbench.core.model.sites import Unit
from workbench.core.text.prompts import Prompt

_SHIFTS = 5


def intervene(model: Model, change: str, prompt: Prompt = "", token: int = -1) -> Job[Model]:
    """The model with one more intervention.

    `L3.N5*0` zeroes a neuron, `L3.H2*1.5` scales a head, and `L3.N5=4` pins a neuron's coefficient.
    `L3.H2=1` pins a head at that multiple of its own output on this token of the prompt.
    """
    try:
        name, sign, number = re.split("([*=])", change)
        level = float(number)
    except ValueError:
        level = math.nan
    if not math.isfinite(level):
        raise WorkbenchError(f"{change!r} is not an intervention. Write L3.N5*0 to scale, or L3.N5=4 to pin.")
    unit = Unit.parse(name)
    unit.check(model.network.config)
    value = None
    if sign == "=" and unit.kind == "head":
        free = model.with_interventions([each for each in model.interventions if each.unit != unit])
        reading = yield from read(free, prompt)
        value = reading.at(unit.layer, "attn.z")[unit.index, reading.place(token)].clone()
    made = Intervention(unit.site, "scale" if sign == "*" else "set", level, value, unit.index)
    return model.with_interventions([*model.interventions, made])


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
