"""A logit as the sum of what each part of the model writes to the residual."""

import torch
from torch import Tensor

from workbench.core.events import Job
from workbench.core.inspection.attention import output_matrices
from workbench.core.inspection.memories import LISTED
from workbench.core.inspection.reading import read, read_on
from workbench.core.inspection.readout import as_target, centred_row, direction, target
from workbench.core.inspection.units import best_units, values_of
from workbench.core.inspection.views import Contributions
from workbench.core.model.abilities import Ability
from workbench.core.model.model import Model
from workbench.core.text.prompts import Prompt


def contributions(
    model: Model, prompt: Prompt, token: int = -1, answer: str = "", rival: str = ""
) -> Job[Contributions]:
    """To the logit of `answer` (by default the likeliest token), less that of `rival` or else the mean logit.

    Two words are compared at the first token in which they differ. Only the direct path counts, with the final
    norm's scale held at its actual value.
    """
    model.network.require("Splitting a logit", Ability.ADDITIVE_RESIDUAL)
    model.require_unit_interventions("Splitting a logit")
    reading, network = (yield from read(model, prompt)), model.network
    token = reading.place(token)
    real, before = model.tokenizer.vocab_size, reading.ids[: token + 1]
    if answer.strip():
        wanted = target(model, answer, rival, before)
    else:
        ids = [int(network.unembed(reading.at(reading.layers[-1], "resid_post")[token])[:real].argmax())]
        ids += [target(model, rival, after=before).first] if rival.strip() else []
        wanted = as_target(model, *ids)
    reading, token = yield from read_on(model, reading, token, wanted.prefix)
    final = reading.at(reading.layers[-1], "resid_post")[token]

    def contrast(values: Tensor) -> Tensor:
        """Raising all logits alike changes no probability, so one logit means nothing without another."""
        first, *other = values[wanted.tokens].float()
        return first - (other[0] if other else values[:real].mean(0, dtype=torch.float32))

    row = contrast(network.unembedding) if wanted.tokens[1:] else centred_row(model, wanted.tokens[0])
    towards = direction(model, row, final)

    heads = [
        (reading.at(n, "attn.z")[:, token] * (output_matrices(model, n) @ towards)).sum(-1) for n in reading.layers
    ]
    neurons = torch.stack(
        [reading.at(n, "mlp.post")[token] * (values_of(model, "neuron", n) @ towards) for n in reading.layers]
    )
    written = [bias for name, bias in network.named_parameters() if name.endswith((".out.bias", ".down.bias"))]
    biases = sum(float(bias.float() @ towards) for bias in written)
    if network.final_norm.bias is not None:
        biases += float(network.final_norm.bias.float() @ row)
    if network.head_bias is not None:
        biases += float(contrast(network.head_bias))
    return Contributions(
        answer=wanted.labels[0],
        rival=wanted.labels[1] if wanted.labels[1:] else None,
        logit=float(contrast(network.unembed(final))),
        embedding=float(reading.sites["embed"][token].float() @ towards),
        biases=biases,
        heads=torch.stack(heads).cpu().numpy(),
        feed_forward=(neurons.sum(-1) if network.can(Ability.NEURONS) else neurons.flatten()).cpu().numpy(),
        neurons=[
            (unit, float(neurons[unit.layer, unit.index]))
            for unit, _ in best_units("neuron", dict(enumerate(neurons.abs())), LISTED)
        ],
    )
