"""Naming the font that a text needs, where Qt would draw empty boxes."""

import unicodedata

from PySide6.QtGui import QFontMetrics

from workbench.ui.theme import theme

_SCRIPTS = {"Cjk": "CJK", "Hiragana": "CJK", "Katakana": "CJK", "Hangul": "CJK", "Ideographic": "CJK"}
_START, _LOOKED_AT = 20_000, 200  # of the text, and of its different characters: a look-up may search every font


def missing_fonts(text: str) -> str:
    """A sentence about the scripts in this text that no installed font has, or nothing."""
    metrics, fonts = QFontMetrics(theme.font()), dict[str, None]()
    for character in list(dict.fromkeys(text[:_START]))[:_LOOKED_AT]:
        kind = unicodedata.category(character)
        if (kind[0] == "L" or kind == "So") and not character.isascii() and not metrics.inFontUcs4(ord(character)):
            script = unicodedata.name(character, "CJK").split()[0].split("-")[0].title()
            fonts["Noto Color Emoji" if kind == "So" else f"Noto Sans {_SCRIPTS.get(script, script)}"] = None
    if not fonts:
        return ""
    return f"Some characters show as boxes, as no font here has them. Install {' and '.join(list(fonts)[:3])}."
