"""An experiment's runs on one plot: over the steps, by the value, or as a scaling law."""

from workbench.core.training.experiment import SETTINGS
from workbench.core.training.experiment_results import TRAINING_LOSS, VALIDATION_LOSS, Band, Results
from workbench.core.training.history import HELD_OUT_ACCURACY, TRAINING_ACCURACY
from workbench.core.training.scaling import Point, Scaling, at_equal_compute, prediction
from workbench.ui.widgets.curves import Curve, CurvePlot

_LAW, _ACCURACIES = "scaling law", "both accuracies"
_LOSS_AT_END = "final validation loss"
_ENDS = {  # measures that a run has once, and the fields of its Outcome
    "final held-out accuracy": "accuracy",
    "step of memorising": "memorized_at",
    "step of generalising": "generalized_at",
    _LOSS_AT_END: "val_loss",
}
_LOSSES = (VALIDATION_LOSS, TRAINING_LOSS)
_LOG_RANGE = 10  # values that span this factor go on a log axis


def measures_of(results: Results) -> list[str]:
    if results.scaling:
        return [_LAW, *_LOSSES]
    if results.experiment.is_task:
        return [_ACCURACIES, HELD_OUT_ACCURACY, TRAINING_ACCURACY, *_LOSSES, *_ENDS]
    return [*_LOSSES, _LOSS_AT_END]


def _curve(name: str, band: Band, color: int, style: str) -> Curve:
    return Curve(name, band.x, band.mean, color, style, None if band.low == band.high else (band.low, band.high))


def _with_unit(measure: str) -> str:
    return f"{measure} (nats)" if measure.endswith("loss") else measure


class ExperimentPlot(CurvePlot):
    def __init__(self) -> None:
        super().__init__("step", _with_unit(VALIDATION_LOSS))
        self.setAccessibleName("The experiment's runs")
        self.put_legend_below()

    def draw(self, results: Results, measure: str) -> None:
        self.name_ticks([])
        if measure == _LAW and results.scaling:
            self._draw_law(results, results.scaling)
        elif measure in _ENDS:
            self._draw_ends(results, measure)
        else:
            self._draw_steps(results, measure)

    def _draw_steps(self, results: Results, measure: str) -> None:
        both = measure == _ACCURACIES
        self.set_axes("step", "accuracy (dashed: training)" if both else _with_unit(measure))
        self.setAccessibleName(f"{measure} for each value of {results.experiment.label.lower()}")
        bands = results.curves.get(HELD_OUT_ACCURACY if both else measure, {})
        dashed = results.curves.get(TRAINING_ACCURACY, {}) if both else {}
        curves = []
        for color, value in enumerate(bands):
            name = value if len(bands) > 3 else f"{results.experiment.label.lower()} {value}"
            curves.append(_curve(name, bands[value], color, "line" if measure == TRAINING_LOSS else "dots"))
            if band := dashed.get(value):
                curves.append(Curve(f"{name}, training", band.x, band.mean, color, "dashed", in_legend=False))
        self.set_curves(curves)
        self.set_marks(())

    def _draw_ends(self, results: Results, measure: str) -> None:
        experiment, values = results.experiment, list(results.experiment.by_value)
        named = bool(SETTINGS[experiment.setting].choices)
        places = {value: float(place if named else value) for place, value in enumerate(values)}
        low, high = min(places.values()), max(places.values())
        self.set_axes(experiment.label.lower(), _with_unit(measure), not named and 0 < low <= high / _LOG_RANGE)
        self.name_ticks(values if named else [])
        self.setAccessibleName(f"{measure} by {experiment.label.lower()}")
        band = Band.of({places[value]: each for value, each in results.ends(_ENDS[measure]).items()})
        self.set_curves([_curve(measure, band, 0, "dots")])
        self.set_marks(())

    def _draw_law(self, results: Results, scaling: Scaling) -> None:
        self.set_axes("parameters in the blocks", _with_unit(VALIDATION_LOSS), True, True)
        self.setAccessibleName("Validation loss by the size of the model")
        groups: dict[str, list[Point]] = {}
        for point in scaling.points:
            groups.setdefault("larger run" if point.kind == "larger" else f"{point.tokens:,} tokens", []).append(point)
        curves, best = [], scaling.optimal_parameters
        if scaling.law:
            groups["predicted"] = [predicted := prediction(results.experiment, scaling.law)]
            sizes, losses = at_equal_compute(scaling.law, predicted, scaling.points[0].parameters)
            curves.append(Curve("law at its compute", sizes, losses, -1, "dashed"))
        colors = {"larger run": 3, "predicted": -1}
        dots = [
            Curve(name, [x.parameters for x in each], [x.loss for x in each], colors.get(name, place), "dots")
            for place, (name, each) in enumerate(groups.items())
        ]
        self.set_curves(dots + curves)
        self.set_marks([(best, "compute-optimal")] if best else ())
