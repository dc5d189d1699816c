"""Samples that branch from one prompt, and their file. Importable without torch."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from pathlib import Path

from workbench.core.errors import WorkbenchError
from workbench.core.sampling.options import Candidate, Drawn
from workbench.core.storage import FORMAT_VERSION, check_version, read_json_object, write_json


@dataclass
class Branch:
    parent: int | None  # its place among the branches; None for one that starts at the prompt
    fork: int  # how many of the parent's tokens it shares, counted from the prompt
    model: str
    tokens: list[Drawn] = field(default_factory=list)  # its own


@dataclass
class SampleTree:
    prompt: str
    prompt_ids: list[int]
    tokenizer: str  # its fingerprint: only a model with the same can go on from here
    branches: list[Branch] = field(default_factory=list)
    special: bool = False  # whether the prompt's <|endoftext|> and the like are special tokens

    def path(self, place: int) -> list[Drawn]:
        """Every token from the prompt to the end of a branch."""
        lineage = [self.branches[place]]
        while lineage[-1].parent is not None:
            lineage.append(self.branches[lineage[-1].parent])
        tokens: list[Drawn] = []
        for branch in reversed(lineage):
            tokens = tokens[: branch.fork] + branch.tokens
        return tokens

    def ids(self, place: int | None, count: int | None = None) -> list[int]:
        return self.prompt_ids + [each.token.id for each in ([] if place is None else self.path(place))[:count]]

    def add(self, model: str, parent: int | None = None, fork: int = 0) -> int:
        self.branches.append(Branch(parent, fork, model))
        return len(self.branches) - 1

    def save(self, path: str | Path) -> None:
        write_json(Path(path), {"format_version": FORMAT_VERSION, **asdict(self)})

    @classmethod
    def load(cls, path: str | Path) -> SampleTree:
        stored = read_json_object(Path(path))
        try:
            tree = cls(str(stored["prompt"]), list(map(int, stored["prompt_ids"])), stored["tokenizer"])
            tree.special = bool(stored.get("special"))
            check_version(stored, Path(path))
            for each in stored["branches"]:
                if each["parent"] is not None and each["parent"] not in range(len(tree.branches)):
                    raise ValueError("a branch comes before its parent")
                tokens = [
                    Drawn(Candidate(**one["token"]), tuple(Candidate(**c) for c in one["likeliest"]), one["entropy"])
                    for one in each["tokens"]
                ]
                tree.branches.append(Branch(each["parent"], int(each["fork"]), each["model"], tokens))
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            raise WorkbenchError(f"{path} is not a tree of samples ({error}).") from error
        return tree
