"""A page of HTML in the window's colours and sizes."""

from PySide6.QtCore import QEvent, Qt, QUrl
from PySide6.QtGui import QImage, QTextDocument
from PySide6.QtWidgets import QTextBrowser

from workbench.core.storage import resource
from workbench.ui.theme import GAP, PAD, SMALL, theme

_PICTURE_WIDTH = 720


def _style_sheet() -> str:
    raised, border, muted, accent = (theme.color(name).name() for name in ("raised", "border", "muted", "accent"))
    gap, pad, small = theme.px(GAP), theme.px(PAD), theme.px(SMALL)
    return f"""
        body {{ font-size: {theme.font(1.1).pointSizeF():.1f}pt; }}
        p, li {{ line-height: 125%; }}
        p.picture {{ line-height: 100%; }}
        h1, h2, h3 {{ font-weight: 600; margin-top: {2 * pad}px; margin-bottom: {small}px; }}
        a {{ color: {accent}; text-decoration: none; }}
        img {{ max-width: 100%; }}
        code {{ font-family: '{theme.font(fixed=True).family()}'; background: {raised}; }}
        pre {{ background: {raised}; white-space: pre-wrap; }}
        table {{ border-collapse: collapse; margin: {gap}px 0; }}
        th, td {{ border-bottom: 1px solid {border}; padding: {small}px {pad}px {small}px 0; }}
        th {{ color: {muted}; text-align: left; }}
    """


class Reader(QTextBrowser):
    """It follows no link by itself, and loads nothing but the manual's pictures."""

    def __init__(self) -> None:
        super().__init__(openLinks=False)
        self.setObjectName("bare")
        self._html, self._look = "", theme.look

    def show_html(self, html: str) -> None:
        self._html, self._look = html, theme.look
        self.document().clear()  # with its pictures, which were scaled for another look
        self.document().setDefaultStyleSheet(_style_sheet())
        self.setHtml(f"<body>{html.replace('<p><img', '<p class=picture><img')}</body>")

    def loadResource(self, kind: int, name: QUrl | str) -> QImage:
        path = resource("docs") / "images" / QUrl(name).fileName()
        if kind != QTextDocument.ResourceType.ImageResource.value or (image := QImage(str(path))).isNull():
            return QImage(1, 1, QImage.Format.Format_Mono)  # given nothing, Qt would look for the file itself
        ratio = self.devicePixelRatioF()
        image = image.scaledToWidth(round(theme.px(_PICTURE_WIDTH) * ratio), Qt.TransformationMode.SmoothTransformation)
        image.setDevicePixelRatio(ratio)
        return image

    def changeEvent(self, event: QEvent) -> None:
        super().changeEvent(event)
        if event.type() == QEvent.Type.StyleChange and vars(self).get("_look", theme.look) != theme.look:
            bar = self.verticalScrollBar()
            share = bar.value() / max(1, bar.maximum())
            self.show_html(self._html)
            bar.setValue(round(share * bar.maximum()))
