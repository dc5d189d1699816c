"""The texts of an edit, made ready to be run many times under a change to one layer's output."""

from collections.abc import Callable

import torch
from torch import Tensor

from workbench.core.editing.rows import Row
from workbench.core.editing.similar_words import nearest_words
from workbench.core.model.cache import Past
from workbench.core.model.forest import Forest
from workbench.core.model.model import Model
from workbench.core.model.products import linear

_SHORTLIST, _NEAR_ANSWER = 4096, 100  # tokens


class EditBatch:
    """Only what a change can alter is recomputed: the layers above, and the tokens from each subject's last on.

    A `quick` batch runs in mixed precision, and predicts only a shortlist of the vocabulary.
    """

    def __init__(self, model: Model, layer: int, rows: list[Row], quick: bool = False) -> None:
        self._model, self.layer, self.rows = model.mixed if quick else model.packed, layer, rows
        network, forest, past = self._model.network, Forest(), Past()
        stems = [forest.add(row.ids[: row.subject_at]) for row in rows]
        fixed = len(forest)
        paths = [
            [node - fixed for node in forest.add(row.tail, stem[-1] if stem else -1, tag=row.strength)]
            for row, stem in zip(rows, stems, strict=True)
        ]
        ids = model.tensor([forest.ids])
        if fixed:
            network(ids[:, :fixed], model.call(cache=past, **forest.layout(ids.device, stop=fixed)), slice(0))
        self._past, self._layout = past.read_only(), forest.layout(ids.device, first=fixed)

        keys: list[Tensor] = []
        outputs: list[Tensor] = []
        hooks = {f"blocks.{layer}.mlp.post": keys.append, f"blocks.{layer}.mlp.out": outputs.append}
        call = model.call(hooks=hooks, cache=self._past, **self._layout)
        self.residual = network.run(network.embed(ids[:, fixed:], call), call, stop=layer + 1)[0]
        self.keys, self.outputs = keys[0][0].float(), outputs[0][0].float()  # [nodes, mlp_width], [nodes, width]
        self.subjects = model.tensor([path[0] for path in paths])
        self.stated_subjects = self.subjects[[n for n, row in enumerate(rows) if row.keyed]]
        self.strengths = torch.ones(len(self.keys), device=ids.device)
        for row, path in zip(rows, paths, strict=True):
            self.strengths[path[0]] = row.strength

        # One entry for each prediction that the loss reads.
        read = [(n, node) for n, (row, path) in enumerate(zip(rows, paths, strict=True)) for node in path[-row.reads :]]
        row_of, nodes = model.tensor(read).T
        self._nodes, self._order = nodes.unique(return_inverse=True)
        self.wanted = model.tensor([token for row in rows for token in row.answer or [-1] * row.reads])
        keeps, lookalike = self.wanted < 0, self.strengths[self.subjects][row_of] < 1
        guides = model.tensor([rows[n].guides for n, _ in read])
        # As indices: picking by a mask waits for the GPU, which a CUDA graph cannot do.
        self.keeps, self.lookalike, self.guides, self.teaches = (
            each.nonzero()[:, 0] for each in (keeps, lookalike, guides, ~(keeps | lookalike | guides))
        )
        self.kept_texts, self.taught_texts = (max(1, len(row_of[each].unique())) for each in (self.keeps, self.teaches))
        self.weight = model.tensor([rows[n].weight for n, _ in read])
        self.is_belief = model.tensor([rows[n].belief for n, _ in read])
        self._head: Callable[[Tensor], Tensor] = network.unembed
        self._wanted_columns = self.wanted.clamp(min=0)
        if quick and network.config.vocab_size > _SHORTLIST:
            self._shorten_head()

    def _shorten_head(self) -> None:
        """To the tokens that are likely somewhere, the answer's, and those near it, which rise along with it."""
        network, answer = self._model.network, self.wanted[self.teaches].unique().tolist()
        likeliest = self.log_probabilities(torch.zeros_like(self.residual)).amax(0)
        likeliest[[near for token in answer for near in nearest_words(self._model, [token], _NEAR_ANSWER)]] = 1
        likeliest[self.wanted[self.wanted >= 0]] = 2
        tokens = likeliest.topk(_SHORTLIST).indices.sort().values
        weight, bias = network.unembedding[tokens], None if network.head_bias is None else network.head_bias[tokens]
        self._head = lambda final: linear(network.final_norm(final), weight, bias).float()
        self._wanted_columns = torch.searchsorted(tokens, self._wanted_columns)

    @property
    def at_subjects(self) -> Tensor:
        """[nodes]: 1 at each subject's last token, and 0 elsewhere."""
        return torch.zeros_like(self.strengths).index_fill(0, self.subjects, 1)

    @property
    def residual_norm(self) -> Tensor:
        """At the subject, less what earlier edits add here, so that edits do not snowball."""
        residual, keys = self.residual[self.subjects].float(), self.keys[self.subjects]
        for update in self._model.updates:
            if update.layer == self.layer:
                residual = residual - keys @ update.keys.T @ update.values
        return residual.norm(dim=-1).quantile(0.25)  # first tokens can be huge

    def log_probabilities(self, change: Tensor) -> Tensor:
        """[predictions, vocab] with `change` [nodes, width] added to the layer's output."""
        network, call = self._model.network, self._model.call(cache=self._past, **self._layout)
        changed = (self.residual + change.to(self.residual.dtype))[None]
        final = network.run(changed, call, start=self.layer + 1, only=self._nodes)
        return self._head(final[0, self._order]).log_softmax(-1)

    def of_answer(self, log_probabilities: Tensor) -> Tensor:
        """[predictions]: the log-probability of each wanted token, and 0 where none is wanted."""
        return log_probabilities.gather(1, self._wanted_columns[:, None])[:, 0] * (self.wanted >= 0)
