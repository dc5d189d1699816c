"""The losses. Each takes a network and a batch, and gives a mean loss and scores to plot."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor
from torch.nn import functional

from workbench.core.model.transformer import Transformer
from workbench.core.tuning.examples import Example
from workbench.core.tuning.forward import (
    Rows,
    before,
    head_outputs,
    last_outputs,
    log_chances,
    residuals_at,
    row_logs,
    token_logs,
)
from workbench.core.tuning.options import TuneOptions

_PRETRAINING_ROWS = 4


@dataclass(frozen=True)
class Loss:
    value: Tensor
    weight: int  # what it is a mean over, so that batches can be averaged
    scores: dict[str, float] = field(default_factory=dict)


def flat(batch: Sequence[Example]) -> tuple[list[list[int]], list[list[int]]]:
    return [row for each in batch for row in each.rows], [places for each in batch for places in each.counted]


@dataclass
class Objective:
    options: TuneOptions
    base: Transformer  # the reference, or the teacher
    labels: list[str]
    pretraining: list[list[int]]  # passages of the base model's text, if `lm_weight` mixes them in

    def loss(self, network: Transformer, batch: Sequence[Example]) -> Loss:
        method: Callable[[Transformer, Sequence[Example]], Loss] = getattr(self, self.options.method)
        return method(network, batch)

    def rounds(self, network: Transformer, batch: Sequence[Example], step: int) -> Iterator[Loss]:
        """A step's losses, with an update after each."""
        loss = self.loss(network, batch)
        yield replace(loss, value=loss.value + self.pretraining_loss(network, step))

    def pretraining_loss(self, network: Transformer, step: int) -> Tensor | float:
        """Plain next-token prediction, so that the model keeps what it knew."""
        if not (self.pretraining and self.options.lm_weight):
            return 0.0
        first = step * _PRETRAINING_ROWS
        texts = [self.pretraining[(first + n) % len(self.pretraining)] for n in range(_PRETRAINING_ROWS)]
        return -self.options.lm_weight * token_logs(network, texts, [range(1, len(x)) for x in texts]).mean()

    def held_out(self, network: Transformer, batch: Sequence[Example]) -> Loss:
        """Without the terms that only help training."""
        if self.options.method == "classify":
            return self.classify(network, batch, auxiliary=False)
        return self.sft(network, batch) if self.options.method == "distill" else self.loss(network, batch)

    def sft(self, network: Transformer, batch: Sequence[Example]) -> Loss:
        logs = token_logs(network, *flat(batch))
        return Loss(-logs.mean(), len(logs))

    def classify(self, network: Transformer, batch: Sequence[Example], auxiliary: bool = True) -> Loss:
        (rows, counted), weight = flat(batch), self.options.lm_weight if auxiliary else 0
        places = [[len(row) - 1, *each * bool(weight)] for row, each in zip(rows, before(counted), strict=True)]
        parts = residuals_at(network, rows, places).split(list(map(len, places)))
        outputs = head_outputs(network, torch.stack([each[0] for each in parts])).split([len(x.rows) for x in batch])
        # Choices compete with one output each. The two orders of a similarity pair are summed.
        judged = [
            (out[:, 0], int(x.label[1:])) if x.label.startswith("#") else (out.sum(0), self.labels.index(x.label))
            for x, out in zip(batch, outputs, strict=True)
        ]
        loss = -torch.stack([logits.log_softmax(0)[gold] for logits, gold in judged]).mean()
        if weight:
            loss = loss - weight * log_chances(network, torch.cat([each[1:] for each in parts]), rows, counted).mean()
        return Loss(loss, len(batch), {"accuracy": sum(int(x.argmax()) == gold for x, gold in judged) / len(batch)})

    def _log_ratios(self, network: Transformer, rows: Rows, counted: Rows) -> Tensor:
        with torch.no_grad():
            reference = row_logs(self.base, rows, counted)
        return row_logs(network, rows, counted) - reference

    def dpo(self, network: Transformer, batch: Sequence[Example]) -> Loss:
        assert self.options.beta
        chosen, rejected = self._log_ratios(network, *flat(batch)).view(-1, 2).T
        margins = self.options.beta * (chosen - rejected)
        return Loss(
            -functional.logsigmoid(margins).mean(), len(batch), {"accuracy": (margins > 0).float().mean().item()}
        )

    def kto(self, network: Transformer, batch: Sequence[Example]) -> Loss:
        """The reference point is the KL, estimated on each prompt with its neighbour's answer."""
        assert self.options.beta
        answers = [each.rows[0][len(each.prompt) :] for each in batch]
        mixed = [(x.prompt + answers[n - 1])[: network.config.context] for n, x in enumerate(batch)]
        with torch.no_grad():
            places = [range(len(x.prompt), len(row)) for x, row in zip(batch, mixed, strict=True)]
            drift = self._log_ratios(network, mixed, places).mean().clamp(min=0)
        ratios = self._log_ratios(network, *flat(batch))
        signs = ratios.new_tensor([1 if each.label == "good" else -1 for each in batch])
        losses = 1 - torch.sigmoid(self.options.beta * signs * (ratios - drift))
        return Loss(losses.mean(), len(batch), {"accuracy": (signs * ratios > 0).float().mean().item()})

    def reward(self, network: Transformer, batch: Sequence[Example]) -> Loss:
        """Every pair of a ranking counts, and each ranking weighs the same."""
        rankings = last_outputs(network, flat(batch)[0])[:, 0].split([len(each.rows) for each in batch])
        margins = [torch.cat([scores[n] - scores[n + 1 :] for n in range(len(scores))]) for scores in rankings]
        loss = -torch.stack([functional.logsigmoid(each).mean() for each in margins]).mean()
        return Loss(
            loss, len(batch), {"accuracy": sum((each > 0).float().mean().item() for each in margins) / len(batch)}
        )

    def distill(self, network: Transformer, batch: Sequence[Example]) -> Loss:
        ids = torch.tensor(flat(batch)[0], device=network.device)
        share, temperature = self.options.teacher_weight, self.options.temperature
        logits = network(ids[:, :-1]).flatten(0, 1)
        loss = (1 - share) * functional.cross_entropy(logits, ids[:, 1:].flatten())
        if share:
            with torch.no_grad():
                taught = (self.base(ids[:, :-1]).flatten(0, 1) / temperature).log_softmax(-1)
            gap = functional.kl_div(
                (logits / temperature).log_softmax(-1), taught, reduction="batchmean", log_target=True
            )
            loss = loss + share * temperature**2 * gap
        return Loss(loss, len(logits))
