"""Directions in the residual stream that tell two sets of texts apart: steering vectors and linear probes."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from workbench.core.errors import WorkbenchError
from workbench.core.events import Job, Progress
from workbench.core.inspection.reading import read
from workbench.core.inspection.text_sets import MOST_TEXTS
from workbench.core.inspection.units import in_running_text, over_texts
from workbench.core.inspection.views import Floats, Shading
from workbench.core.model.interventions import Intervention
from workbench.core.model.model import Model
from workbench.core.model.tensor_files import read_metadata, read_tensors, write_tensors
from workbench.core.text.prompts import Prompt

_TEXT_TOKENS, _FOLDS, _LEAST_FOR_PROBES = 64, 4, 4
_PENALTY = 100  # on the weights' size. There are often fewer texts than channels.


@dataclass(frozen=True, eq=False)
class Direction:
    name: str
    layer: int  # it is in the residual after this one
    vector: Tensor  # [D], as long as its usual size: how far the tokens of its texts spread along it
    middle: Tensor  # [D], between the two sets
    fingerprint: str
    precision: str

    def check(self, model: Model) -> None:
        config = model.network.config
        fits = self.vector.shape == self.middle.shape == (config.width,) and 0 <= self.layer < config.layers
        if not fits or (self.precision == model.precision and self.fingerprint != model.fingerprint()):
            raise WorkbenchError(f"The direction “{self.name}” was made for other weights than {model.name} has.")

    def steering(self, amount: float, positions: tuple[int, ...] | None = None) -> Intervention:
        site = f"blocks.{self.layer}.resid_post"
        return Intervention(site, "add", amount, self.vector, positions=positions, name=self.name)

    def save(self, path: str | Path) -> Path:
        about = {"name": self.name, "layer": str(self.layer), "fingerprint": self.fingerprint}
        write_tensors(Path(path), {"vector": self.vector, "middle": self.middle}, about | {"precision": self.precision})
        return Path(path).resolve()


def open_direction(path: str | Path) -> Direction:
    about, tensors = read_metadata(Path(path)), read_tensors(Path(path))
    try:
        vector, middle = (tensors[name].float() for name in ("vector", "middle"))
        return Direction(about["name"], int(about["layer"]), vector, middle, about["fingerprint"], about["precision"])
    except (KeyError, ValueError) as error:
        raise WorkbenchError(f"{path} is not a direction that LM Workbench saved.") from error


@dataclass(frozen=True)
class Directions:
    """One of each kind for each layer. With too few texts to hold some out, there are no probes."""

    counts: tuple[int, int]
    means: list[Direction]  # from the second set's mean to the first's
    probes: list[Direction]  # logistic regression's weights
    accuracy: Floats  # of each probe, on held-out texts, as the mean of both sets'
    control: Floats  # the same with shuffled labels

    @property
    def steering_layer(self) -> int:
        """The middle one: a late layer only changes words, and an early one is still read as noise."""
        return (len(self.means) - 1) // 2

    def pick(self, kind: str = "means", layer: int | None = None) -> Direction:
        """By default the difference of means where it steers best, or the most accurate probe."""
        if kind not in ("means", "probe"):
            raise WorkbenchError(f"A direction is the difference of `means` or a `probe`, not {kind!r}.")
        if kind == "probe" and not self.probes:
            raise WorkbenchError(f"A probe needs at least {_LEAST_FOR_PROBES} different texts of each sort.")
        if layer is not None and not 0 <= layer < len(self.means):
            raise WorkbenchError(f"There is no layer {layer}: the last is {len(self.means) - 1}.")
        if kind == "means":
            return self.means[self.steering_layer if layer is None else layer]
        return self.probes[int(self.accuracy.argmax()) if layer is None else layer]

    def records(self) -> list[dict[str, float]]:
        pairs = enumerate(zip(self.accuracy.tolist(), self.control.tolist(), strict=True))
        return [{"layer": layer, "accuracy": accuracy, "control": control} for layer, (accuracy, control) in pairs]


def _probe(x: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, float, float, float]:
    """The weights and bias for raw activations, and the held-out accuracy with true and with shuffled labels."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import StratifiedKFold, cross_val_score
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from threadpoolctl import threadpool_limits

    scaler, fitted = StandardScaler(), LogisticRegression(alpha=_PENALTY, class_weight="balanced", max_iter=300)
    probe, folds = make_pipeline(scaler, fitted), StratifiedKFold(_FOLDS, shuffle=True, random_state=0)
    with threadpool_limits(1):  # its many small products are slower on two threads
        scores = [
            float(cross_val_score(probe, x, each, cv=folds, scoring="balanced_accuracy").mean())
            for each in (labels, np.random.default_rng(0).permutation(labels))
        ]
        probe.fit(x, labels)
    weights = fitted.coef_[0] / scaler.scale_
    return weights, float(fitted.intercept_[0] - weights @ scaler.mean_), scores[0], scores[1]


def find_directions(
    model: Model, having: Sequence[str], lacking: Sequence[str], name: str = "direction"
) -> Job[Directions]:
    """From each text's mean residual after each layer. The model's interventions play no part."""
    sets = [list(dict.fromkeys(filter(None, map(str.strip, texts)))) for texts in (having, lacking)]
    if not all(0 < len(each) <= MOST_TEXTS for each in sets):
        raise WorkbenchError(f"Give between 1 and {MOST_TEXTS:,} texts of each sort, one on a line.")
    if both := set(sets[0]).intersection(sets[1]):
        raise WorkbenchError(f"“{min(both)[:80]}” is in both sets.")
    plain, layers, rng = model.with_interventions(()), range(model.network.config.layers), random.Random(0)
    texts = [in_running_text(plain, text, _TEXT_TOKENS) for each in sets for text in each]
    sites = [f"blocks.{layer}.resid_post" for layer in layers]

    def mean_and_one_token(x: Tensor) -> Tensor:
        x = x[min(1, len(x) - 1) :]
        return torch.stack([x.mean(0), x[rng.randrange(len(x))]]).cpu()

    found = yield from over_texts(plain.rough, texts, sites, mean_and_one_token, "Reading the texts")
    labels, means, probes, scores = np.arange(len(texts)) < len(sets[0]), [], [], []

    def sized(layer: int, towards: Tensor, middle: Tensor, x: Tensor) -> Direction:
        if not towards.any():
            raise WorkbenchError("The model reads both sets of texts alike.")
        unit = towards / towards.norm()
        usual = ((x[:, 1] - middle) @ unit).square().mean().sqrt()
        return Direction(name.strip() or "direction", layer, unit * usual, middle, model.fingerprint(), model.precision)

    for layer, x in zip(layers, map(torch.stack, found), strict=True):
        yield Progress("Fitting probes", layer, len(layers))
        first, second = (each.mean(0) for each in x[:, 0].split(list(map(len, sets))))
        means.append(sized(layer, first - second, middle := (first + second) / 2, x))
        if min(map(len, sets)) >= _LEAST_FOR_PROBES:
            found_weights, bias, *accuracies = _probe(x[:, 0].numpy(), labels)
            weights = torch.from_numpy(found_weights).float()
            on_the_boundary = middle - weights * (middle @ weights + bias) / weights.square().sum()
            probes.append(sized(layer, weights, on_the_boundary, x))
            scores.append(accuracies)
    accuracy, control = np.array(scores, np.float32).reshape(-1, 2).T
    return Directions((len(sets[0]), len(sets[1])), means, probes, accuracy, control)


def shade(model: Model, prompt: Prompt, direction: Direction) -> Job[Shading]:
    """How far along the direction each token lies, in usual sizes. The first token is an outlier, and gets NaN."""
    direction.check(model)
    reading, vector = (yield from read(model, prompt)), direction.vector.cpu()
    x = reading.at(direction.layer, "resid_post").float().cpu()
    amounts = ((x - direction.middle.cpu()) @ vector / vector.square().sum()).numpy()
    amounts[0] = np.nan
    return Shading(reading.labels, amounts)
