"""The learner for next-token prediction on a run's corpus."""

from workbench.core.evaluation.loss import mean_loss
from workbench.core.events import Job
from workbench.core.model.model import Model
from workbench.core.model.tensor_files import read_tensors
from workbench.core.training.loop import Scores
from workbench.core.training.planning import CHECKPOINTS, validation_sample
from workbench.core.training.probes import probe
from workbench.core.training.ranks import Ranks
from workbench.core.training.recipe import Controls, Metrics
from workbench.core.training.run_folder import START, RunFolder
from workbench.core.training.trainer import Trainer


class Pretraining(Trainer):
    checkpoints = CHECKPOINTS

    def __init__(self, run: RunFolder, ranks: Ranks, bf16: bool) -> None:
        recipe, self._split = run.recipe(), run.split()
        super().__init__(
            recipe, self._split.train, ranks, bf16, read_tensors(run.path / START) if recipe.base else None
        )

    def validate(self, model: Model) -> Job[tuple[float, Scores]]:
        recipe = self.recipe
        return (yield from mean_loss(model, self._split.validation, validation_sample(recipe), recipe.context)), None

    def probe(self, model: Model, metrics: Metrics, controls: Controls) -> Job[Metrics]:
        return probe(model, metrics, controls, self._split.train)
