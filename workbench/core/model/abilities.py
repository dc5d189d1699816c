"""What a network can do. No torch here."""

from enum import Enum

from workbench.core.errors import WorkbenchError


class Ability(Enum):
    CAUSAL = "a model that predicts each token from the earlier ones alone"
    ATTENTION = "a model with attention heads"
    NEURONS = "a model with feed-forward neurons, and this one has attention only"
    CUTTABLE_CACHE = "a model that can take back tokens that it has read"
    ADDITIVE_RESIDUAL = "a residual that is a plain sum, with no norm after each part"


class Declares:
    abilities: set[Ability]

    def can(self, ability: Ability) -> bool:
        return ability in self.abilities

    def require(self, purpose: str, *abilities: Ability) -> None:
        if lacking := [each.value for each in abilities if not self.can(each)]:
            raise WorkbenchError(f"{purpose} needs {lacking[0]}. Open another model.")
