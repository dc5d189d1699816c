"""How the residual stream is read into logits."""

from torch import Tensor

from workbench.core.errors import WorkbenchError
from workbench.core.inspection.views import Ranking
from workbench.core.model.model import Model

_TOKENS_SHOWN = 8


def answer_token(model: Model, word: str) -> int:
    """The first token of a word that follows a space. In double quotes, the text is taken as it is."""
    quoted = len(word) > 2 and word[0] == word[-1] == '"'
    texts = [word[1:-1]] if quoted else [f" {word.strip()}"] * word.strip()[:1].isalnum() + [word.strip()]
    for text in texts:
        first = model.tokenizer.encode(text)[:1]
        if first and (text is texts[-1] or model.tokenizer.token_bytes(first[0]).strip()):
            return first[0]
    raise WorkbenchError(f"{word!r} has no token. Give a word.")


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
    if "mean_head_row" not in model.derived:
        model.derived["mean_head_row"] = head.mean(0).float()
    row: Tensor = head[token].float() - model.derived["mean_head_row"]
    return row


def value_logits(model: Model, values: Tensor) -> Tensor:
    """How values [n, D] move each logit on the direct path, centred over the vocabulary: [n, V]."""
    head = model.network.unembedding[: model.tokenizer.vocab_size]
    logits = ((as_normed(model, values) * model.network.final_norm.weight).to(head.dtype) @ head.T).float()
    return logits - logits.mean(-1, keepdim=True)


def extreme_tokens(model: Model, logits: Tensor, largest: bool) -> Ranking:
    values, ids = logits.topk(min(_TOKENS_SHOWN, len(logits)), largest=largest)
    return list(zip(map(model.tokenizer.label, ids.tolist()), values.tolist(), strict=True))
