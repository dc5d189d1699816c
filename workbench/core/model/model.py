"""A model as the user sees it: base weights, a tokenizer, edits and interventions."""

import hashlib
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from workbench.core.errors import WorkbenchError
from workbench.core.model.devices import DTYPES
from workbench.core.model.dictionary import Dictionary
from workbench.core.model.edits import Edit, Update
from workbench.core.model.interventions import Intervention
from workbench.core.model.memo import Memo, Shelf
from workbench.core.model.networks import TASK_HEAD, network_with
from workbench.core.model.packing import HAS_FAST_BF16, is_close, packed, rough
from workbench.core.model.passes import Pass
from workbench.core.model.sites import Unit, check_sites, site_shapes
from workbench.core.model.transformer import Transformer
from workbench.core.text.json_tokenizer import JsonTokenizer
from workbench.core.text.prompts import Input, Prompt, Special, text_of

MAX_PROMPT_CHARACTERS = 200_000
_PACKED, _MIXED, _ROUGH = (Shelf[Transformer]() for _ in range(3))
_FINGERPRINT = Shelf[str]()


@dataclass(frozen=True, eq=False, kw_only=True)
class Model:
    """Immutable: an edit makes a new Model on the same weights, so a result belongs to exactly one object."""

    name: str
    source: str  # the hub name or folder that opens these base weights
    network: Transformer = field(repr=False)
    tokenizer: JsonTokenizer = field(repr=False)
    end_ids: tuple[int, ...] = ()
    run_folder: Path | None = None
    step: int | None = None  # of its run
    in_training: bool = False  # a snapshot, which `source` does not open
    # Of a model from a workspace, whose notes and measurements stay with it.
    own_notes: Path | None = None
    own_cache: Path | None = None
    edits: tuple[Edit, ...] = field(default=(), repr=False)
    undone: tuple[Edit, ...] = field(default=(), repr=False)  # the next to redo is last
    interventions: tuple[Intervention, ...] = field(default=(), repr=False)
    dictionaries: tuple[Dictionary, ...] = field(default=(), repr=False)  # at most one for each layer
    memo: Memo = field(default_factory=Memo, repr=False)

    @property
    def title(self) -> str:
        counts = {"edit": sum(edit.on for edit in self.edits), "intervention": len(self.interventions)}
        return ", ".join(
            [self.name, *(f"{count} {noun}{'s' * (count > 1)}" for noun, count in counts.items() if count)]
        )

    @property
    def precision(self) -> str:
        return next(name for name, dtype in DTYPES.items() if dtype == self.network.token_table.dtype)

    @property
    def placement(self) -> str:
        return f"{self.network.device} · {self.precision}"

    def with_edits(self, edits: Sequence[Edit]) -> "Model":
        return replace(self, edits=tuple(edits), undone=())

    def undo(self) -> "Model":
        return replace(self, edits=self.edits[:-1], undone=self.undone + self.edits[-1:])

    def redo(self) -> "Model":
        return replace(self, edits=self.edits + self.undone[-1:], undone=self.undone[:-1])

    def switch(self, place: int, on: bool) -> "Model":
        """With one edit switched on or off. It keeps its place in the history."""
        edits = list(self.edits)
        edits[place] = replace(edits[place], on=on)
        return replace(self, edits=tuple(edits))

    @property
    def updates(self) -> list[Update]:
        return [update for edit in self.edits if edit.on for update in edit.updates]

    @property
    def packed(self) -> "Model":
        """The same model, faster for many passes over tens or hundreds of tokens. See packing.py."""
        return replace(self, network=self.memo.once(_PACKED, lambda: packed(self.network)))

    @property
    def mixed(self) -> "Model":
        """Nearly the same model, in mixed precision where that is faster still. See packing.py."""
        if not HAS_FAST_BF16:
            return self.packed
        return replace(self, network=self.memo.once(_MIXED, lambda: packed(self.network, torch.bfloat16)))

    @property
    def rough(self) -> "Model":
        """Faster again, for reading much text. Where bf16 proves too coarse, as for Pythia, it is `packed`."""

        def chosen() -> Transformer:
            twin = rough(self.mixed.network)
            return twin if is_close(twin, self.network) else self.packed.network

        return replace(self, network=self.memo.once(_ROUGH, chosen))

    def with_interventions(self, interventions: Sequence[Intervention]) -> "Model":
        """Added directions sum, unless they share a name. Of other changes to one place, the last holds.

        One that changes nothing is dropped.
        """
        latest: dict[object, Intervention] = {}
        for each in interventions:
            if each.site not in (own := self._feature_sites):
                check_sites([each.site], self.network.config)
            if each.unit:
                self.check(each.unit)
            each.check(*(own.get(each.site) or site_shapes(self.network.config)[each.site]))
            latest[each.name or each if each.operation == "add" else (each.site, each.index, each.positions)] = each
        idle = ("scale", 1), ("add", 0)
        return replace(self, interventions=tuple(x for x in latest.values() if (x.operation, x.amount) not in idle))

    @property
    def _feature_sites(self) -> dict[str, tuple[int, int]]:
        return {site: (0, size) for x in self.dictionaries for site, size in zip(x.sites, x.decoder.shape, strict=True)}

    def with_dictionary(self, dictionary: Dictionary) -> "Model":
        """In place of any other in its layer. It adds features to look at, and changes no result."""
        dictionary.check(self.network.config)
        moved = {name: x.to(self.network.device, torch.float32) for name, x in dictionary.tensors.items()}
        return self.holding(replace(dictionary, **moved))  # type: ignore[arg-type]

    def holding(self, dictionary: Dictionary) -> "Model":
        """The same, for one that a model with this network already has."""
        rest = self.without_dictionary(dictionary.layer)
        return replace(rest, dictionaries=tuple(sorted((*rest.dictionaries, dictionary), key=lambda each: each.layer)))

    def without_dictionary(self, layer: int) -> "Model":
        """Interventions on its features go with it."""
        gone = [site for each in self.dictionaries if each.layer == layer for site in each.sites]
        dictionaries = tuple(each for each in self.dictionaries if each.layer != layer)
        interventions = tuple(each for each in self.interventions if each.site not in gone)
        return replace(self, dictionaries=dictionaries, interventions=interventions)

    def dictionary(self, layer: int) -> Dictionary:
        if found := [each for each in self.dictionaries if each.layer == layer]:
            return found[0]
        raise WorkbenchError(f"Layer {layer} of {self.name} has no features. Train or open a dictionary for it.")

    def check(self, unit: Unit) -> None:
        if unit.kind != "feature":
            unit.check(self.network.config)
        elif type(unit.index) is not int or not 0 <= unit.index < self.dictionary(unit.layer).size:
            raise WorkbenchError(f"There is no {unit}: its dictionary has {self.dictionary(unit.layer).size:,}.")

    @property
    def changes(self) -> Hashable:
        """With the base weights, this decides every result."""
        digests = tuple(each.digest for each in self.dictionaries)
        return self.edits, tuple(each.signature for each in self.interventions), digests

    def require_unit_interventions(self, purpose: str) -> None:
        """For what takes the residual apart into heads and neurons, of which other interventions are no part."""
        if others := [each for each in self.interventions if not each.unit or each.unit.kind == "feature"]:
            raise WorkbenchError(f"{purpose} cannot account for the intervention {others[0]}. Remove it.")

    @property
    def base(self) -> "Model":
        return replace(self, edits=(), undone=(), interventions=())

    def without_head(self) -> "Model":
        """The language model under a task head."""
        if self.network.config.outputs is None:
            return self
        weights = {name: x for name, x in self.network.state_dict().items() if not name.startswith(TASK_HEAD)}
        network = network_with(replace(self.network.config, outputs=None), weights)
        return replace(self, network=network, own_cache=None, memo=Memo())

    def call(self, *more: Intervention, **options: Any) -> Pass:
        """A pass that includes this model's edits and interventions, and `more`."""
        interventions, wanted = self.interventions + more, []
        if self.dictionaries:
            sites = {*options.get("hooks", ()), *(each.site for each in interventions)}
            wanted = [each for each in self.dictionaries if sites.intersection(each.sites)]
        return Pass(updates=self.updates, interventions=interventions, dictionaries=wanted, **options)

    def input(self, prompt: Prompt, most: int | None = None) -> Input:
        """What the model reads for a prompt, or for the last `most` tokens of it."""
        given = prompt if isinstance(prompt, Input) else None
        ids, last = self.encode(given.ids if given else prompt), slice(-most if most else None, None)
        embeddings, shape = given.embeddings if given else None, (len(ids), self.network.config.width)
        if given and (len(given.labels) != len(ids) or (embeddings is not None and embeddings.shape != shape)):
            raise WorkbenchError(f"An input needs a label for each id, and embeddings, if any, of shape {shape}.")
        labels = given.labels[last] if given else list(map(self.tokenizer.label, ids[last]))
        embeddings = None if embeddings is None else embeddings[last].detach().to(self.network.token_table)
        return Input(ids[last], labels, embeddings, len(ids) - len(labels) + (given.dropped if given else 0))

    def encode(self, prompt: Prompt) -> list[int]:
        """The ids that the model reads for a prompt. An empty one stands for the start of a text."""
        start = list(self.tokenizer.start_ids)
        if isinstance(prompt, Input) and prompt.embeddings is not None:
            raise WorkbenchError("Only the views of a prompt can read embeddings. This needs ids alone.")
        if not isinstance(prompt, str | Special):
            ids = list(map(int, prompt.ids if isinstance(prompt, Input) else prompt)) or start
            if not all(0 <= token < self.tokenizer.vocab_size for token in ids):
                raise WorkbenchError(f"The prompt has an id that {self.name} does not know.")
        elif len(text_of(prompt)) > MAX_PROMPT_CHARACTERS:
            raise WorkbenchError(f"A prompt can have at most {MAX_PROMPT_CHARACTERS:,} characters.")
        else:
            ids = self.tokenizer.encode(text_of(prompt), special=isinstance(prompt, Special))
            ids = ids if isinstance(prompt, Special) and ids[: len(start)] == start else start + ids
        return ids or list(self.end_ids[:1]) or [self.tokenizer.line_break_id]

    def embed(self, given: Input, call: Pass, first: int = 0) -> Tensor:
        """[1, T, width], from position `first` on."""
        own = None if given.embeddings is None else given.embeddings[None, first:]
        return self.network.embed(self.tensor([given.ids[first:]]), call, own)

    def tensor(self, values: Any) -> Tensor:
        return torch.as_tensor(values, device=self.network.device)

    def logits(self, ids: Any, call: Pass | None = None, logits_at: slice = slice(None)) -> Tensor:
        """Logits [B, chosen positions, vocab] for ids [B, T], by default with edits and interventions."""
        return self.network(self.tensor(ids), call or self.call(), logits_at)

    def value_matrix(self, layer: int) -> Tensor:
        """The feed-forward output matrix [width, mlp_width] in float32, edits included."""
        matrix = self.network.get_parameter(f"blocks.{layer}.mlp.down.weight").float()
        for update in self.updates:
            if update.layer == layer:
                matrix = matrix.addmm(update.values.T, update.keys)
        return matrix

    def merged_weights(self) -> dict[str, Tensor]:
        """The weights on the CPU with the edits folded in. The model's own tensors stay as they are."""
        weights = self.network.state_dict()
        for layer in {update.layer for update in self.updates}:
            name = f"blocks.{layer}.mlp.down.weight"
            weights[name] = self.value_matrix(layer).to(weights[name].dtype)
        return {name: tensor.cpu() for name, tensor in weights.items()}

    def identity(self) -> str:
        """The fingerprint, with the edits and interventions that are in force."""
        changes = [*(edit.digest for edit in self.edits if edit.on), *(x.signature for x in self.interventions)]
        changes += [each.digest for each in self.call().dictionaries]
        return self.fingerprint() + f"+{hashlib.sha256(repr(changes).encode()).hexdigest()[:16]}" * bool(changes)

    def fingerprint(self) -> str:
        """A hash of the design and base weights: the key of whatever is cached on disk."""
        return self.memo.once(_FINGERPRINT, self._hash)

    def _hash(self) -> str:
        digest = hashlib.sha256(self.network.config.signature.encode())
        for tensor in self.network.state_dict().values():
            as_stored = tensor if tensor.is_contiguous() else tensor.t().contiguous()
            digest.update(as_stored.cpu().view(torch.uint8).numpy().data)
        return digest.hexdigest()[:32]
