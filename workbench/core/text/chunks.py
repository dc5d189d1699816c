"""Cutting a text where no token can cross, so that its parts can be encoded in parallel, or only when they change."""

import re
from collections.abc import Iterable, Iterator

# Before a lone space, or after a lone line break that is followed by a letter.
SEAM = re.compile(r"(?<=\S)(?= \S)|(?<=\S\n)(?=[^\W\d_])")
SEAM_PROBE = 'It\'s 1234 or 56, (so) we\nsay: "no."\nÉté 東京。\n日本 _a -b 7\nx <i> of the'


def chunks(blocks: Iterable[str], size: int) -> Iterator[str]:
    """The joined blocks, cut at the first seam after every `size` characters."""
    rest = ""
    for block in blocks:
        searched, rest, start = max(0, len(rest) - 2), rest + block, 0
        while seam := SEAM.search(rest, max(start + size, searched)):
            yield rest[start : seam.start()]
            start = seam.start()
        rest = rest[start:]
    if rest:
        yield rest
