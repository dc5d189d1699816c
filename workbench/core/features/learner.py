"""A dictionary as the training loop sees it."""

import time
from collections import deque
from dataclasses import asdict, replace

import torch
from torch import Tensor
from torch.nn.functional import normalize

from workbench.core.events import Job
from workbench.core.features.activations import Activations
from workbench.core.features.measuring import quality_of
from workbench.core.features.sae_lens import write_sae_lens
from workbench.core.features.step import Weights, adam, gradients
from workbench.core.features.texts import held_out
from workbench.core.model.dictionary import Dictionary
from workbench.core.model.model import Model
from workbench.core.model.quality import Quality
from workbench.core.training.loop import Scores
from workbench.core.training.ranks import Ranks
from workbench.core.training.recipe import Controls, Metrics
from workbench.core.training.run_folder import RunFolder

BATCH = 512  # tokens
_DEAD_AFTER_STEPS = 400
QUICK_SHARE = 6  # one in so many held-out rows serves for the checks on the way
_FIRST_GAIN = 0.12  # of the encoder, beside the decoder. Features overlap, so at 1 their sum would overshoot.


class FeatureLearner:
    checkpoints = 3
    mid_update = False
    fallback: str | None = None

    def __init__(self, run: RunFolder, model: Model, activations: Activations) -> None:
        self._run, self._model, self._activations = run, model, activations
        self.recipe, self.steps_done, self.ranks = run.recipe(), 0, Ranks(model.network.device, join=False)
        self._about = self.recipe.features or {}
        self._quality: Quality | None = None
        self.step_seconds, self.check_seconds = deque[float](maxlen=300), list[float]()
        # Each feature starts as a token's own activation, where a random direction would seldom fire.
        x, y = (each.float() for each in activations.draw(0, self._about["size"]))
        jitter = torch.randn(x.shape, generator=torch.Generator().manual_seed(self.recipe.seed)).to(x.device)
        keys = normalize(x + jitter)
        values = keys.clone() if self._about["reads"] == self._about["writes"] else normalize(y) * _FIRST_GAIN
        self._weights = Weights(keys * _FIRST_GAIN, x.new_zeros(len(x)), values, y.new_zeros(y.shape[1]))
        self._means, self._squares = (Weights(*map(torch.zeros_like, self._weights)) for _ in range(2))
        self._idle = x.new_zeros(len(x))  # steps since each feature fired

    def state(self) -> dict[str, Tensor]:
        groups = {"": self._weights, "mean.": self._means, "square.": self._squares}
        named = (zip((f"{prefix}{x}" for x in Weights._fields), group, strict=True) for prefix, group in groups.items())
        return {"idle": self._idle, **{name: x for pairs in named for name, x in pairs}}

    def restore(self, state: dict[str, Tensor], steps_done: int) -> None:
        for name, tensor in self.state().items():
            tensor.copy_(state[name])
        self.steps_done = steps_done

    @property
    def _dead(self) -> float:
        return float((self._idle >= min(_DEAD_AFTER_STEPS, max(1, self.steps_done))).float().mean())

    def step(self) -> tuple[float, float, Scores]:
        x, y = self._activations.draw(self.steps_done, BATCH)
        began = time.perf_counter()
        errors, found, fired = gradients(self._weights, x, y, self._about["k"])
        self.mid_update = True
        adam(self._weights, found, self._means, self._squares, self.steps_done + 1, self.recipe.rate(self.steps_done))
        self._idle.add_(1).mul_(~fired)
        self.steps_done, self.mid_update = self.steps_done + 1, False
        loss = float(errors.square().mean())  # of targets with variance 1
        norm = float(torch.stack([each.flatten() @ each.flatten() for each in found]).sum().sqrt()) / BATCH
        self.step_seconds.append(time.perf_counter() - began)
        return loss, norm, {"variance_explained": 1 - loss, "dead": self._dead}

    def current(self) -> Model:
        """The model with the dictionary as it is now. The buffer's mean and scale are folded into the weights."""
        about, weights, stream = self._about, self._weights, self._activations
        encoder = weights.encoder * (stream.scales[-1] / stream.scales[0])
        dictionary = Dictionary(
            encoder=encoder,
            encoder_bias=weights.encoder_bias * stream.scales[-1] - encoder @ stream.means[0],
            decoder=weights.decoder.clone(),
            decoder_bias=weights.decoder_bias * stream.scales[-1] + stream.means[-1],
            context=self.recipe.context,
            source=str(self._run.path),
            **{x: about[x] for x in ("reads", "writes", "k", "scaling", "model_name", "fingerprint", "precision")},
        )
        self._quality = None
        return self._model.with_dictionary(dictionary)

    def validate(self, model: Model) -> Job[tuple[float, Scores]]:
        is_last, began = self.steps_done >= self.recipe.last_step, time.perf_counter()
        whole = held_out(self._activations.text, self.recipe.context)
        rows, counted = (each[:: 1 if is_last else QUICK_SHARE] for each in whole)
        quality = yield from quality_of(model, model.dictionaries[0], rows, "held-out text", counted)
        self.check_seconds.append((time.perf_counter() - began) / (1 if self.check_seconds else 3))  # passes
        self._quality = replace(quality, dead=self._dead)
        return 1 - quality.variance_explained, {x: y for x, y in asdict(self._quality).items() if x != "text"}

    def save(self, model: Model) -> None:
        write_sae_lens(replace(model.dictionaries[0], quality=self._quality), self._run.path)

    def probe(self, model: Model, metrics: Metrics, controls: Controls) -> Job[Metrics]:
        yield None
        return metrics
