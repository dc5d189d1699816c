"""How well a dictionary stands for its site. No torch here."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Quality:
    variance_explained: float
    l0: float  # features that are active on a token
    loss_recovered: float  # with the reconstruction in the site's place: 1 is the model's own loss, 0 that of the mean
    dead: float | None = None  # the share of features that did not fire late in training
    text: str = "held-out text"

    def __post_init__(self) -> None:
        for name in ("variance_explained", "l0", "loss_recovered", *["dead"] * (self.dead is not None)):
            object.__setattr__(self, name, float(getattr(self, name)))  # they may come from a file

    @property
    def summary(self) -> str:
        dead = "" if self.dead is None else f"; {self.dead:.0%} are dead"
        return (
            f"On {self.text} it explains {self.variance_explained:.0%} of the variance and recovers "
            f"{self.loss_recovered:.0%} of the loss, with {self.l0:.3g} features active{dead}."
        )
