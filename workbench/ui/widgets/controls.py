"""A panel's inputs as plain values, which a workspace stores and a lesson's author types."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec
from PySide6.QtWidgets import (
    QAbstractButton,
    QAbstractSlider,
    QComboBox,
    QLineEdit,
    QPlainTextEdit,
    QSpinBox,
    QTabWidget,
    QWidget,
)

from workbench.ui.widgets.basics import exact_text

_LATE, AUTO = "filled_later", "auto"


class NotOfferedError(ValueError):
    """The value is of the right kind, but outside what the control now offers."""


@dataclass(frozen=True)
class Value:
    """An input that no one standard widget holds. `write` raises ValueError on what it cannot use."""

    read: Callable[[], Any]
    write: Callable[[Any], object]
    widget: QWidget | None = None  # where it shows


Control = QWidget | Value


def filled_later[W: QWidget](widget: W) -> W:
    """Mark a control whose entries or range depend on the model or a job, so that a restored value waits for them."""
    widget.setProperty(_LATE, True)
    return widget


def is_filled_later(widget: QWidget | None) -> bool:
    return bool(widget and widget.property(_LATE))


def typed[T](value: object, kind: type[T], dec_hook: Callable[[Any, Any], Any] | None = None) -> T:
    """Stored data as this type, or a ValueError that says where it differs."""
    try:
        return msgspec.convert(value, kind, dec_hook=dec_hook)
    except msgspec.ValidationError as error:  # which only newer versions make a ValueError
        raise ValueError(str(error)) from None


def place_among(entries: Sequence[str], value: object) -> int:
    for same in (str, str.casefold):
        with suppress(ValueError):
            return [same(each) for each in entries].index(same(_text(value)))
    raise NotOfferedError(f"choose from {', '.join(entries[:12])}" if entries else "there is nothing to choose from")


def as_value(control: Control) -> Value:
    match control:
        case Value():
            return control
        case QLineEdit():
            return Value(control.text, lambda value: _write_line(control, value), control)
        case QPlainTextEdit():
            return Value(lambda: exact_text(control), lambda value: control.setPlainText(_text(value)), control)
        case QComboBox():
            return _list_value(control)
        case QTabWidget():
            return Value(lambda: control.tabText(control.currentIndex()), lambda x: _open_page(control, x), control)
        case QAbstractButton():
            return Value(control.isChecked, lambda value: control.setChecked(typed(value, bool)), control)
        case QSpinBox() | QAbstractSlider():
            return Value(control.value, lambda value: _write_number(control, value), control)
    raise TypeError(f"A {type(control).__name__} cannot be read as a control. Wrap it in a Value.")


def automatic(control: Control, usual: Callable[[], object]) -> Value:
    """For a control whose default follows the model, or another control. It then reads as "auto"."""
    value = as_value(control)
    return Value(
        lambda: AUTO if value.read() == usual() else value.read(),
        lambda wanted: value.write(usual() if wanted == AUTO else wanted),
        value.widget,
    )


def number_box(box: QLineEdit) -> Value:
    """Its text is read as a number, unless it is empty or half typed."""

    def read() -> float | str:
        for kind in (int, float):
            with suppress(ValueError, OverflowError):
                if math.isfinite(number := kind(box.text())):
                    return number
        return box.text()

    return Value(read, lambda value: _write_line(box, value), box)


def _text(value: object) -> str:
    """A bare number in TOML is welcome where text is meant."""
    return str(value) if type(value) in (int, float) else typed(value, str)


def _write_line(box: QLineEdit, value: object) -> None:
    if len(text := _text(value)) > box.maxLength():
        raise ValueError(f"it takes at most {box.maxLength():,} characters")
    box.setText(text)
    box.setCursorPosition(0)
    box.editingFinished.emit()


def _list_value(box: QComboBox) -> Value:
    """A list that starts empty reads as "" while it is on its first entry, whatever that turns out to be."""
    if starts_empty := not box.count():
        filled_later(box)

    def write(value: object) -> None:
        if value == "" and not box.count():
            return
        place = 0 if value == "" else place_among([box.itemText(n) for n in range(box.count())], value)
        box.setCurrentIndex(place)
        box.activated.emit(place)

    return Value(lambda: "" if starts_empty and box.currentIndex() < 1 else box.currentText(), write, box)


def _open_page(pages: QTabWidget, value: object) -> None:
    offered = [n for n in range(pages.count()) if pages.isTabVisible(n)]
    pages.setCurrentIndex(offered[place_among([pages.tabText(n) for n in offered], value)])


def _write_number(box: QSpinBox | QAbstractSlider, value: object) -> None:
    if not box.minimum() <= (number := typed(value, int)) <= box.maximum():
        raise NotOfferedError(f"it goes from {box.minimum():,} to {box.maximum():,}")
    box.setValue(number)
