"""Which token of one text stands for each token of another. No torch here."""

from collections.abc import Sequence
from difflib import SequenceMatcher


def align(ours: Sequence[int], theirs: Sequence[int]) -> list[int]:
    """For each of our positions, the position of its partner.

    Texts of one length pair off in order. Otherwise the stretches that they share do, and those between end
    together, as a word's last token is the one that has read all of it. A token left over shares its neighbour's.
    """
    if len(ours) == len(theirs):
        return list(range(len(ours)))
    partners = []
    for _, start, stop, their_start, their_stop in SequenceMatcher(None, ours, theirs, autojunk=False).get_opcodes():
        earliest = min(their_start, their_stop - 1)
        partners += [max(earliest, their_stop - (stop - place)) for place in range(start, stop)]
    # A first token's activations are unlike any other's, and the answer is read at the last.
    partners = [0, *(min(max(1, each), len(theirs) - 1) for each in partners[1:])]
    return [*partners[:-1], len(theirs) - 1]
