"""A token's merge tree, drawn from the token down to its bytes."""

from dataclasses import dataclass

from PySide6.QtCore import QPointF, QRectF, QSize, Qt, Signal
from PySide6.QtGui import QFontMetrics, QMouseEvent, QPainter, QPainterPath, QPaintEvent, QPen
from PySide6.QtWidgets import QWidget

from workbench.core.text.merges import Node
from workbench.core.text.tokenizer import Tokenizer
from workbench.ui.figures.export import offer_figure
from workbench.ui.theme import theme


@dataclass(frozen=True)
class Placed:
    node: Node
    text: str
    column: float
    level: int  # 0 for the bytes
    parts: list["Placed"]


class MergeTreeView(QWidget):
    chosen = Signal(int)

    def __init__(self) -> None:
        super().__init__()
        self.placed: list[Placed] = []  # the root is last
        self._captions: dict[int, str] = {}
        offer_figure(self, self._numbers, "The merges that make a token", self._copy)

    def _copy(self) -> "MergeTreeView":
        copy = MergeTreeView()
        copy.placed, copy._captions = self.placed, self._captions
        return copy

    def _numbers(self) -> list[tuple[object, ...]]:
        rows = [(x.text, x.node.token, x.node.rank, " + ".join(part.text for part in x.parts)) for x in self.placed]
        return [("token", "id", "rank", "made from"), *rows]

    def figure_size(self, width: int) -> QSize:
        return QSize(self.minimumSizeHint().width(), self.minimumSizeHint().height() * 3 // 2)

    def clear(self) -> None:
        self.placed = []
        self.update()

    def set_tree(self, tokenizer: Tokenizer, root: Node) -> None:
        self.clear()

        def place(node: Node) -> Placed:
            parts = list(map(place, node.parts))
            column = (parts[0].column + parts[-1].column) / 2 if parts else self._leaf_count()
            level = max((part.level + 1 for part in parts), default=0)
            self.placed.append(Placed(node, tokenizer.label(node.token), column, level, parts))
            made = "looked up whole" if node.rank is None else f"rank {node.rank:,}"
            self._captions[node.token] = made if parts else tokenizer.token_bytes(node.token)[:4].hex(" ")
            return self.placed[-1]

        place(root)
        self.updateGeometry()

    def _leaf_count(self) -> int:
        return sum(not each.parts for each in self.placed)

    def minimumSizeHint(self) -> QSize:
        levels = self.placed[-1].level + 1 if self.placed else 1
        return QSize(theme.px(48) * (self._leaf_count() + 1), theme.px(44) * levels)

    def _box(self, each: Placed) -> QRectF:
        leaves, levels = self._leaf_count(), self.placed[-1].level + 1
        across, down = (
            min(theme.px(80), self.width() / (leaves + 1)),
            min(theme.px(72), self.height() / levels),
        )
        caption = QFontMetrics(theme.font(0.8)).horizontalAdvance(self._captions[each.node.token])
        box = QRectF(
            0,
            0,
            max(QFontMetrics(theme.font(1.05)).horizontalAdvance(each.text), caption) + theme.px(14),
            theme.px(35),
        )
        x, y = (each.column - (leaves - 1) / 2) * across, ((levels - 1) / 2 - each.level) * down
        box.moveCenter(QPointF(self.width() / 2 + x, self.height() / 2 + y))
        return box

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setPen(QPen(theme.color("muted"), theme.scale))
            for each in self.placed:
                for part in each.parts:
                    start, end = self._box(each).center(), self._box(part).center()
                    path = QPainterPath(start)
                    path.quadTo(QPointF(end.x(), start.y()), end)
                    painter.drawPath(path)
            for each in self.placed:
                box = self._box(each)
                painter.setPen(QPen(theme.color("accent"), 2) if each is self.placed[-1] else Qt.PenStyle.NoPen)
                painter.setBrush(theme.color("tint" if each.parts else "raised"))
                painter.drawRoundedRect(box, 6, 6)
                for text, size, color, side in (
                    (each.text, 1.05, "text", Qt.AlignmentFlag.AlignTop),
                    (self._captions[each.node.token], 0.8, "muted", Qt.AlignmentFlag.AlignBottom),
                ):
                    painter.setFont(theme.font(size))
                    painter.setPen(theme.color(color))
                    painter.drawText(box.adjusted(0, 1, 0, -1), Qt.AlignmentFlag.AlignHCenter | side, text)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        hit = next((each for each in self.placed if self._box(each).contains(event.position())), None)
        if hit and event.button() == Qt.MouseButton.LeftButton:
            self.chosen.emit(hit.node.token)
