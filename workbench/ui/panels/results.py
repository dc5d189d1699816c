"""A panel's results as JSON values, and back. What comes back may be from anyone, so every type is checked."""

import base64
from typing import Any, Protocol

import msgspec
import numpy as np

from workbench import core
from workbench.ui.widgets.controls import Value, typed
from workbench.ui.widgets.curves import Curve, CurvePlot

_NONE = {"none": True}  # TOML has no null, so a state holds none


class _Keeper(Protocol):
    def stored(self) -> Any: ...

    def restore(self, stored: Any) -> None: ...


def kept_by(page: _Keeper) -> Value:
    return Value(page.stored, page.restore)


def to_plain(result: object) -> Any:
    return _replaced(msgspec.to_builtins(result, enc_hook=_from_array), None, _NONE)


def from_plain(stored: object, kind: Any) -> Any:
    """It raises ValueError, and says where the data differs from the type."""
    return typed(_replaced(stored, _NONE, None), kind, _to_array)


def _replaced(value: Any, old: object, new: object) -> Any:
    if value == old:
        return new
    if isinstance(value, dict):
        return {key: _replaced(each, old, new) for key, each in value.items()}
    return [_replaced(each, old, new) for each in value] if isinstance(value, list | tuple) else value


def _from_array(array: Any) -> Any:
    """As bytes, since JSON has no NaN."""
    if isinstance(array, np.generic):
        return array.item()
    return {"shape": array.shape, "float32": base64.b64encode(array.astype("<f4").tobytes()).decode()}


def _to_array(kind: object, stored: object) -> Any:
    match stored:
        case {"shape": [*shape], "float32": str(data)}:
            return np.frombuffer(base64.b64decode(data), "<f4").reshape(shape).copy()
    raise ValueError("Expected an array")


def _mark(model: core.Model) -> list[str]:
    return [model.title, *(edit.digest for edit in model.edits if edit.on)]


def of_model(model: core.Model, **parts: object) -> Any:
    """For a result that is shown as the open model's. A workspace carries that model too."""
    return to_plain({"model": _mark(model), **parts})


def model_of(stored: object, model: core.Model | None) -> core.Model:
    """The open model, provided that this is what `of_model` made for it."""
    if model is None or from_plain(stored, dict).get("model") != _mark(model):
        raise ValueError("it is of another model than the open one")
    return model


def stored_curves(plot: CurvePlot) -> Any:
    return to_plain([[x.name, np.asarray(x.x), np.asarray(x.y), x.color, x.style] for x in plot.curves.values()])


def restore_curves(plot: CurvePlot, stored: object) -> None:
    curves = [Curve(*each) for each in from_plain(stored, list[tuple[str, np.ndarray, np.ndarray, int, str]])]
    if any(np.ndim(each.x) != 1 or np.shape(each.x) != np.shape(each.y) for each in curves):
        raise ValueError("a curve's x and y do not match")
    plot.set_curves([])
    plot.set_curves(curves)
    plot.show_all()
