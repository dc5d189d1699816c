"""What an edit did to its layer, in numbers that can be drawn."""

from collections.abc import Sequence

from workbench.core.editing.findings import UpdateView
from workbench.core.editing.keys import keys_of, shares_of
from workbench.core.editing.rows import around_subject
from workbench.core.events import Job
from workbench.core.inspection.reference_text import reference_text
from workbench.core.model.model import Model
from workbench.core.model.sites import Unit

_MEMORIES, _READERS, _TEXT_ROWS, _LEAD = 12, 8, 8, 3


def changed_memories(edited: Model) -> list[tuple[Unit, float]]:
    """The change to each neuron's value by the newest edit, over that value's length: the greatest."""
    memories = []
    for update in edited.edits[-1].updates:
        lengths = edited.undo().value_matrix(update.layer).norm(dim=0).clamp(min=1e-12)
        shares, neurons = ((update.values.T @ update.keys).norm(dim=0) / lengths).topk(min(_MEMORIES, len(lengths)))
        pairs = zip(neurons.tolist(), shares.tolist(), strict=True)
        memories += [(Unit("neuron", update.layer, n), share) for n, share in pairs if share]
    return memories


def update_view(edited: Model, others: Sequence[str]) -> Job[UpdateView | None]:
    """Of the newest edit, if it is of rank one. `others` are subjects."""
    model, (statement,), (update, *more) = edited.undo(), edited.edits[-1].statements, edited.edits[-1].updates
    if more or len(update.keys) > 1:
        return None
    names, (before, _) = [statement.subject, *others], around_subject(statement)
    texts = [model.encode(before + name) for name in names]
    own, *rest = zip(names, shares_of(model, update, texts), strict=True)
    key = keys_of(model.packed, update.layer, texts[:1]).last[0]

    rows = (yield from reference_text(model))[:_TEXT_ROWS].tolist()
    keys = keys_of(model.packed, update.layer, rows)
    shares = (keys.of_nodes @ update.keys[0]).tolist()
    tokens = {
        model.tokenizer.decode(row[max(0, n - _LEAD) : n + 1]): shares[node]
        for row, path in zip(rows, keys.paths, strict=True)
        for n, node in enumerate(path)
    }
    drawn = key, *(each.value_matrix(update.layer) @ key for each in (model, edited))
    key_now, value_before, value_after = (each.cpu().numpy() for each in drawn)
    subjects = [own, *_greatest(rest)]
    return UpdateView(update.layer, key_now, value_before, value_after, subjects, _greatest(list(tokens.items())))


def _greatest(shares: list[tuple[str, float]]) -> list[tuple[str, float]]:
    return sorted(shares, key=lambda pair: -abs(pair[1]))[:_READERS]
