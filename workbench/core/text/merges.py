"""How BPE tokens come to be: a token's merge tree, and a replay of a text's merges in rank order."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

from workbench.core.errors import WorkbenchError
from workbench.core.text.tokenizer import MergeRules, Tokenizer

MAX_REPLAY_TOKENS = 2000


@dataclass(frozen=True)
class Node:
    """A token, and the tokens that it was made of.

    A leaf is a byte or character. A node with parts but no rank is one that the tokenizer looks up whole.
    """

    token: int
    rank: int | None = None
    parts: tuple["Node", ...] = ()

    def leaves(self) -> list[int]:
        return [leaf for part in self.parts for leaf in part.leaves()] if self.parts else [self.token]


@dataclass(frozen=True)
class Merge:
    node: Node
    start: int  # the leaves that it spans
    stop: int


@dataclass(frozen=True)
class Replay:
    leaves: list[int]
    steps: list[list[Merge]]  # each is one rule, wherever it applies

    def after(self, step_count: int) -> list[tuple[int, bool]]:
        """The tokens after so many steps, each with whether the last of them made it."""
        slots: list[tuple[int, bool] | None] = [(leaf, False) for leaf in self.leaves]
        for number, step in enumerate(self.steps[:step_count], 1):
            for merge in step:
                slots[merge.start : merge.stop] = [None] * (merge.stop - merge.start)
                slots[merge.start] = merge.node.token, number == step_count
        return [slot for slot in slots if slot]


def _rules(tokenizer: Tokenizer) -> MergeRules:
    if tokenizer.merge_rules is None:
        raise WorkbenchError(f"{tokenizer.name} is not a BPE tokenizer, so its tokens are not made by merges.")
    return tokenizer.merge_rules


def _merges(rules: MergeRules, token: int, offset: int) -> Iterator[Merge]:
    """BPE on the token's own spelling: always the lowest rank, leftmost first."""
    spans = [Merge(Node(leaf), offset + n, offset + n + 1) for n, leaf in enumerate(rules.spelling(token))]
    while len(spans) > 1:
        found = ((rules.merge(a.node.token, b.node.token), n) for n, (a, b) in enumerate(pairwise(spans)))
        best = min(((*rule, n) for rule, n in found if rule), default=None)
        rank, made, first = best or (None, token, 0)
        joined = spans[first : first + 2] if best else spans
        merge = Merge(Node(made, rank, tuple(span.node for span in joined)), joined[0].start, joined[-1].stop)
        spans[first : first + len(joined)] = [merge]
        yield merge


def merge_tree(tokenizer: Tokenizer, token: int) -> Node:
    merges = list(_merges(_rules(tokenizer), token, 0))
    return merges[-1].node if merges else Node(token)


def replay(tokenizer: Tokenizer, ids: Sequence[int]) -> Replay:
    """No merge crosses a final boundary, so a text's merges are its tokens' own, interleaved by rank."""
    if len(ids) > MAX_REPLAY_TOKENS:
        raise WorkbenchError(f"A replay takes at most {MAX_REPLAY_TOKENS:,} tokens, not {len(ids):,}.")
    rules, histories = _rules(tokenizer), []
    leaves: list[int] = []
    for token in ids:
        histories.append(_merges(rules, token, len(leaves)))
        leaves += rules.spelling(token)
    ordered = heapq.merge(*histories, key=lambda merge: float("inf") if merge.node.rank is None else merge.node.rank)
    return Replay(leaves, [list(step) for _, step in groupby(ordered, key=lambda merge: merge.node.token)])
