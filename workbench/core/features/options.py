"""What a user asks of a dictionary's training. No torch here."""

import re
from dataclasses import dataclass
from pathlib import Path

from workbench.core.errors import WorkbenchError
from workbench.core.settings import MAX_SEED, Checked, one_of, setting
from workbench.core.storage import data_dir

DEFAULT_SECONDS, SMALL_SECONDS = 120, 10
# Our name for each site in a block, with TransformerLens's. The first of those is the one that is written.
HOOK_NAMES = {
    "resid_pre": ("hook_resid_pre", "hook_in"),
    "resid_mid": ("hook_resid_mid",),
    "resid_post": ("hook_resid_post", "hook_out"),
    "attn.out": ("hook_attn_out", "attn.hook_out"),
    "mlp.out": ("hook_mlp_out", "mlp.hook_out"),
    "mlp.in": ("hook_mlp_in", "ln2.hook_normalized", "mlp.hook_in"),
    **{f"mlp.{each}": (f"mlp.hook_{each}",) for each in ("post", "pre")},
    **{f"attn.{each}": (f"attn.hook_{each}",) for each in ("z", "v", "result")},
    **{f"attn.{each}": (f"attn.hook_{each}", f"attn.hook_rot_{each}") for each in "qk"},
    **{f"attn.{each}_input": (f"hook_{each}_input",) for each in "qkv"},
}


def features_folder() -> Path:
    """Where the window keeps the dictionaries that it trains."""
    return data_dir() / "features"


@dataclass(frozen=True)
class StoredRun:
    folder: Path
    title: str
    done: int
    steps: int

    @property
    def is_done(self) -> bool:
        return self.done >= self.steps


def parsed_site(name: str) -> str:
    """From our name for it or TransformerLens's."""
    match = re.fullmatch(r"blocks\.(\d{1,9})\.(.+)", name.strip().replace("embed", "blocks.0.resid_pre"))
    for ours, theirs in HOOK_NAMES.items():
        if match and match[2] in (ours, *theirs):
            return f"blocks.{int(match[1])}.{ours}"
    raise WorkbenchError(f"{name!r} is no site for a dictionary. Write blocks.N. and one of {', '.join(HOOK_NAMES)}.")


@dataclass(frozen=True, kw_only=True)
class FeatureOptions(Checked):
    """Whatever is None follows from the site, the budget and the machine."""

    seconds: float | None = setting(
        None, "Seconds", f"The time budget: {DEFAULT_SECONDS}, or {SMALL_SECONDS} for a small model.", 1, 10**6
    )
    kind: str = one_of(
        "autoencoder",
        "Kind",
        "An autoencoder rebuilds its site. A transcoder predicts a feed-forward layer's output from its input.",
        *("autoencoder", "transcoder"),
    )
    size: int | None = setting(None, "Features", "How many features the dictionary has.", 2, 2**18)
    k: int | None = setting(None, "Active", "How many features are active on each token.", 1, 1024)
    steps: int | None = setting(None, "Steps", "How many updates to make, in place of a time budget.", 1, 10**8)
    learning_rate: float | None = setting(None, "Learning rate", "Adam's peak rate.", 1e-6, 1)
    buffer_mb: int = setting(500, "Buffer MB", "The most memory that activations may take.", 1, 10**6)
    seed: int = setting(0, "Seed", "Fixes the first weights and the order of the text.", 0, MAX_SEED)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.seconds and self.steps:
            raise WorkbenchError("Give a time budget or a number of steps, not both.")
