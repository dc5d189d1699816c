"""How the residual stream is read into logits."""

from collections.abc import Sequence
from dataclasses import dataclass
from os.path import commonprefix

from torch import Tensor

from workbench.core.errors import WorkbenchError
from workbench.core.inspection.views import Ranking
from workbench.core.model.memo import Shelf
from workbench.core.model.model import Model
from workbench.core.model.products import linear

_TOKENS_SHOWN = 8
_MEAN_ROW = Shelf[Tensor]()


@dataclass(frozen=True)
class Target:
    """The token that stands for an answer, and that of its rival if it has one."""

    prefix: list[int]  # what is read first: the start that both share, or else a space that is a token by itself
    tokens: list[int]
    labels: list[str]  # with the prefix

    @property
    def first(self) -> int:
        """The very next token."""
        return [*self.prefix, *self.tokens][0]


def as_target(model: Model, *tokens: int) -> Target:
    return Target([], list(tokens), list(map(model.tokenizer.label, tokens)))


def target(model: Model, answer: str, rival: str = "", after: Sequence[int] = ()) -> Target:
    """Of words that follow the ids `after`. In double quotes, the text is taken as it is."""
    tokenizer = model.tokenizer
    spaced = bool(after) and tokenizer.token_bytes(after[-1])[-1:].isspace()

    def ids_of(word: str) -> list[int]:
        quoted, bare = len(word) > 2 and word[0] == word[-1] == '"', word.strip()
        text = word[1:-1] if quoted else tokenizer.space * (bare[:1].isalnum() and not spaced) + bare
        special = bool(tokenizer.special_pattern.search(text))  # a tokenizer takes a while to get ready for those
        if not (ids := tokenizer.encode(text, special)):
            raise WorkbenchError(f"{word!r} has no token. Give a word.")
        return ids

    words = [ids_of(each) for each in (answer, rival) if each.strip()] or [ids_of(answer)]
    if len(words) == 1:
        shared = int(len(words[0]) > 1 and not tokenizer.token_bytes(words[0][0]).strip())
    elif (shared := len(commonprefix(words))) == min(map(len, words)):  # noqa: RUF071  (ids, not paths)
        raise WorkbenchError(f"{answer} and {rival} differ at no token that both have. Write out more of the shorter.")
    labels = ["".join(map(tokenizer.label, each[: shared + 1])) for each in words]
    return Target(words[0][:shared], [each[shared] for each in words], labels)


def as_normed(model: Model, vectors: Tensor) -> Tensor:
    """The part of vectors [..., D] that the final norm lets through: LayerNorm removes their mean."""
    return vectors if model.network.final_norm.bias is None else vectors - vectors.mean(-1, keepdim=True)


def direction(model: Model, head_row: Tensor, residual: Tensor | None = None) -> Tensor:
    """d [D] such that x · d is what x adds to this row's logit. With no residual, before the norm's scale."""
    norm = model.network.final_norm
    unscaled = as_normed(model, head_row.float() * norm.weight.float())
    if residual is None:
        return unscaled
    return unscaled * (as_normed(model, residual.float()).square().mean() + norm.eps).rsqrt()


def centred_row(model: Model, token: int) -> Tensor:
    """A token's row of the head, less the mean row: raising all logits alike changes no probability."""
    head = model.network.unembedding[: model.tokenizer.vocab_size]
    return head[token].float() - model.memo.once(_MEAN_ROW, lambda: head.mean(0).float())


def value_logits(model: Model, values: Tensor) -> Tensor:
    """How values [n, D] move each logit on the direct path, centred over the vocabulary: [n, V]."""
    head = model.network.unembedding[: model.tokenizer.vocab_size]
    logits = linear((as_normed(model, values) * model.network.final_norm.weight).to(head.dtype), head).float()
    return logits - logits.mean(-1, keepdim=True)


def extreme_tokens(model: Model, logits: Tensor, largest: bool) -> Ranking:
    values, ids = logits.topk(min(_TOKENS_SHOWN, len(logits)), largest=largest)
    return list(zip(map(model.tokenizer.label, ids.tolist()), values.tolist(), strict=True))
