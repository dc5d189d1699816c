"""Which keys read an edit: the subject's wherever it stands, and as few others as can be."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import normalize

from workbench.core.editing.edit_batch import EditBatch
from workbench.core.editing.key_statistics import Whitening, whitening
from workbench.core.editing.keys import keys_of
from workbench.core.editing.lookalikes import spared_subjects
from workbench.core.editing.request import EditOptions
from workbench.core.editing.rows import around_subject, is_another
from workbench.core.editing.texts import prefixes, prompt_rows
from workbench.core.errors import WorkbenchError
from workbench.core.events import Job
from workbench.core.model.edits import Statement
from workbench.core.model.model import Model

_SAME_SUBJECT = 0.8  # the cosine of two whitened keys
# A key's slack is about the share of its overlap with the edit that is left to it.
_PROTECTED_SLACK, _LOOKALIKE_SLACK = 0.001, 0.05
_CONTEXTS = 16
# Sparing look-alikes makes other text read more of an edit. Over many edits that would wreck the model, so the
# budget for it falls with each earlier edit of the layer.
_EDITS_TO_QUARTER, _WORTH_SPARING = 4, 1.2
_VARIATION_WEIGHT, _SURROUNDING_WEIGHT = 2.0, 0.5  # beside a look-alike's 1


def earlier_keys(model: Model, layer: int, space: Whitening, whitened: Tensor) -> Tensor:
    """The whitened keys of subjects already edited in this layer, apart from those now edited again."""
    stored = [each.guarded for each in model.updates if each.layer == layer and each.guarded is not None]
    if not stored:
        return whitened[:0]
    earlier = space.whitened(torch.cat(stored))
    return earlier[(normalize(earlier) @ normalize(whitened).T).amax(1) < _SAME_SUBJECT]


def protected_keys(model: Model, layer: int, statement: Statement, options: EditOptions) -> Job[Tensor]:
    """[n, mlp_width]: of every token of each protected text, in the subject's place, with and without prefixes."""
    if same := [each for each in options.protect if not is_another(statement, each)]:
        raise WorkbenchError(f"{same[0]!r} cannot be protected: it is about the subject that is edited.")
    before, _ = around_subject(statement)
    openings = [
        prefix + before for prefix in (yield from prefixes(model, options.preset_for(model).prefixes, options.seed))
    ]
    texts = [model.encode(opening + each) for opening in ("", *openings) for each in options.protect]
    return keys_of(model, layer, [text[: model.network.config.context] for text in texts]).of_nodes


def lookalike_keys(model: Model, batch: EditBatch, statement: Statement, seed: int) -> Job[Tensor]:
    """[n, mlp_width]: of look-alikes, and of the text around the subject.

    With them go the ways in which the subject's own key varies with the text before it. If those read nothing, the
    subject gets the same share everywhere.
    """
    before, _ = around_subject(statement)
    others = [model.encode(before + each) for each in spared_subjects(model, statement.subject, seed)]
    own = [row.head for row in (yield from prompt_rows(model, statement, _CONTEXTS, seed))]
    others = [ids for ids in others if len(ids) <= model.network.config.context and ids != own[0]]
    chats = [row for row in batch.rows if row.in_chat]
    own += [row.head for row in chats]
    whole = [batch.rows[0].ids, *(row.head for row in chats)]
    keys = keys_of(model.mixed, batch.layer, [*own, *others, *whole])
    variations = keys.last[: len(own)] - batch.keys[batch.stated_subjects].mean(0)
    surrounding = {node for path in keys.paths[-len(whole) :] for node in path} - {
        x[-1] for x in keys.paths[: len(own)]
    }
    return torch.cat(
        [
            keys.last[len(own) : -len(whole)],
            _VARIATION_WEIGHT * variations,
            _SURROUNDING_WEIGHT * keys.of_nodes[sorted(surrounding)],
        ]
    )


def without(key: Tensor, others: Tensor, slacks: Tensor) -> Tensor:
    """A whitened key, less what it shares with others [n, mlp_width]: (I + Σ o oᵀ / slack)⁻¹ key, by Woodbury."""
    return key - torch.linalg.solve(others @ others.T + slacks.diag(), others @ key) @ others


def amplification(u: Tensor, key: Tensor) -> float:
    """How many times as much ordinary text reads through u as through the plain update. Both are whitened."""
    return float((u @ u) * (key @ key) / (u @ key) ** 2)


def sparing_inverse(
    model: Model, batch: EditBatch, statement: Statement, options: EditOptions
) -> Job[Callable[[Tensor], Tensor]]:
    """k ↦ C⁻¹k, where C also counts the keys that should get nothing of the edit, and counts them heavily."""
    layer, preset = batch.layer, options.preset_for(model)
    space = yield from whitening(model, layer, options)
    earlier = earlier_keys(model, layer, space, space.whitened(batch.keys[batch.subjects.unique()]))
    protected = lookalikes = earlier[:0]
    if options.protect:
        protected = space.whitened((yield from protected_keys(model, layer, statement, options)))
    budget = 1 + (preset.amplification - 1) / (1 + len(earlier) / _EDITS_TO_QUARTER) ** 2
    if budget > _WORTH_SPARING:
        lookalikes = space.whitened((yield from lookalike_keys(model, batch, statement, options.seed)))
    firm = torch.cat([earlier, protected])
    firm_slacks = torch.cat(
        [preset.earlier_slack * earlier.square().sum(1), _PROTECTED_SLACK * protected.square().sum(1)]
    )

    def inverse_c(k: Tensor) -> Tensor:
        key, slack = space.whitened(k[None])[0], _LOOKALIKE_SLACK
        limit = budget * amplification(without(key, firm, firm_slacks + 1e-12), key)
        while (
            True
        ):  # a rare name's key hardly differs from its look-alikes', and telling them apart would cost too much
            slacks = torch.cat([firm_slacks + 1e-12, (slack * key @ key).expand(len(lookalikes))])
            u = without(key, torch.cat([firm, lookalikes]), slacks)
            if not len(lookalikes) or not amplification(u, key) > limit:
                return space.finish_solving(u[None])[0]
            slack *= 1.5

    return inverse_c
