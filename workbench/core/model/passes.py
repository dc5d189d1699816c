"""Everything that holds for one pass through a network, so that nothing stays attached to the network."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn import functional

from workbench.core.model.cache import Cache
from workbench.core.model.dictionary import Dictionary
from workbench.core.model.edits import Update
from workbench.core.model.interventions import Intervention

Hook = Callable[[Tensor], Tensor | None]  # returns a replacement, or None after only reading


@dataclass(frozen=True, kw_only=True)
class Pass:
    hooks: Mapping[str, Hook] = field(default_factory=dict)
    updates: Sequence[Update] = ()
    interventions: Sequence[Intervention] = ()
    dictionaries: Sequence[Dictionary] = ()  # those whose features or error a hook or an intervention wants
    cache: Cache | None = None
    positions: Tensor | None = None  # [B or 1, T]; by default they follow the cache
    columns: Tensor | None = None  # [S]: each column's position, where texts are packed; the mask is then final
    mask: Tensor | None = None  # bool [B or 1, T or 1, S]: True where a position may be read, if causal
    dropout: float = 0.0
    # Is given each layer of experts' load-balancing loss. A list would not do: FSDP2 copies the lists in its arguments.
    on_imbalance: Callable[[Tensor], None] | None = None

    _read: dict[str, Tensor] = field(default_factory=dict)  # what a dictionary has read, until it writes

    def site(self, name: str, x: Tensor) -> Tensor:
        for each in self.interventions:
            if each.site == name:  # a hook then sees what the rest of the model sees
                x = each.apply(x, self.positions_of(x) if each.is_positional else None)
        for dictionary in self.dictionaries:
            if name == dictionary.reads:
                self._read[name] = x
            if name == dictionary.writes:
                x = dictionary.spliced(self._read.pop(dictionary.reads), x, self)
        hook = self.hooks.get(name)
        changed = hook(x) if hook else None
        return x if changed is None else changed

    def reaches(self, *sites: str) -> bool:
        """Some values are computed only if a hook or an intervention wants them."""
        wanted = [*(each.site for each in self.interventions), *(each.reads for each in self.dictionaries)]
        return any(name in self.hooks or name in wanted for name in sites)

    @property
    def hooked_in_network(self) -> Collection[str]:
        """The hooks' sites, without those that dictionaries add."""
        return self.hooks.keys() - {site for each in self.dictionaries for site in each.sites}

    @property
    def is_positional(self) -> bool:
        return bool(self.dictionaries) or any(each.is_positional for each in self.interventions)

    @property
    def cached(self) -> int:
        return self.cache.length if self.cache else 0

    def positions_of(self, x: Tensor) -> Tensor:
        """[B or 1, T] for a value [..., T, anything]."""
        if self.positions is not None:
            return self.positions
        return torch.arange(self.cached, self.cached + x.shape[-2], device=x.device)[None]

    def drop(self, x: Tensor) -> Tensor:
        return functional.dropout(x, self.dropout) if self.dropout else x
