"""The text that a reader of a Word document sees."""

import io
from collections.abc import Iterator
from typing import Any

_W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_SIGNS = {f"{_W}tab": "\t", f"{_W}br": "\n", f"{_W}cr": "\n", f"{_W}noBreakHyphen": "-"}
_TEXTS = (f"{_W}t", "{http://schemas.openxmlformats.org/officeDocument/2006/math}t")
# Deleted and moved-away text, a paragraph's settings, and the copy of a text box that Word keeps for old readers.
_UNSEEN = (
    *(f"{_W}{tag}" for tag in ("del", "moveFrom", "pPr")),
    "{http://schemas.openxmlformats.org/markup-compatibility/2006}Fallback",
)
_HIDDEN = "w:rPr/w:vanish[not(@w:val='0' or @w:val='false')]"


def visible_text(data: io.BytesIO) -> str:
    """The body, with tracked changes accepted. A table's row is a line, with tabs between its cells."""
    import docx

    return _lines(docx.Document(data).element.body)


def _within(element: Any, *tags: str) -> Iterator[Any]:
    """The outermost elements of these kinds, through wrappers such as content controls."""
    for child in element:
        if child.tag in tags:
            yield child
        elif child.tag not in _UNSEEN:
            yield from _within(child, *tags)


def _lines(element: Any) -> str:
    lines = []
    for part in _within(element, f"{_W}p", f"{_W}tr"):
        if part.tag == f"{_W}p":
            lines.append(_inline(part))
        elif part.find(f"{_W}trPr/{_W}del") is None:
            lines.append("\t".join(map(_lines, _within(part, f"{_W}tc"))))
    return "\n".join(lines)


def _inline(element: Any) -> str:
    texts = []
    for part in _within(element, f"{_W}r", f"{_W}txbxContent", *_TEXTS, *_SIGNS):
        if part.tag == f"{_W}r":
            texts.append("" if part.xpath(_HIDDEN) else _inline(part))
        elif part.tag == f"{_W}txbxContent":
            texts.append(f"\n{_lines(part)}\n")
        else:
            texts.append(_SIGNS.get(part.tag, part.text or ""))
    return "".join(texts)
