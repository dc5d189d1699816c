"""What a circuit is to explain: an answer that follows some prompts, and not their contrasts. No torch here."""

import random
import re
from collections.abc import Iterable, Mapping
from dataclasses import astuple, dataclass
from pathlib import Path

from workbench.core.errors import WorkbenchError
from workbench.core.text.fields import Fields
from workbench.core.text.records import Items, RecordOptions, read_records

PAIR_KINDS = ("pair",)
DEFAULT_PAIRS, MAX_PAIRS = 50, 1000
_TRIES = 20  # for each pair that is wanted, as a template may have fewer to give


@dataclass(frozen=True)
class Pair:
    prompt: str
    contrast: str = ""  # the prompt with a small change that changes the answer
    answer: str = ""  # by default the likeliest token
    rival: str = ""  # by default the mean logit, or if no answer is given, the contrast's likeliest token


@dataclass(frozen=True)
class Behavior:
    """A prompt without a contrast is set against itself with noise on some tokens, or else against the mean."""

    pairs: tuple[Pair, ...]
    noise: tuple[int, ...] = ()  # positions
    special: bool = False  # whether <|endoftext|> and the like are special tokens

    def __post_init__(self) -> None:
        if not 0 < len(self.pairs) <= MAX_PAIRS:
            raise WorkbenchError(f"Give between 1 and {MAX_PAIRS:,} pairs, not {len(self.pairs):,}.")
        if self.noise and any(each.contrast for each in self.pairs):
            raise WorkbenchError("Noise takes the place of a contrast. Give one or the other.")
        if len({bool(each.contrast) for each in self.pairs}) > 1:
            raise WorkbenchError("Either every prompt has a contrast, or none has.")

    @property
    def against(self) -> str:
        return "the contrast" if self.pairs[0].contrast else "the noised prompt" if self.noise else "the mean"


@dataclass(frozen=True)
class Example:
    pair: Pair
    slots: str


def behavior(
    prompt: str,
    contrast: str = "",
    answer: str = "",
    rival: str = "",
    *,
    slots: str = "",
    count: int = DEFAULT_PAIRS,
    noise: Iterable[int] = (),
    special: bool = False,
) -> Behavior:
    """One pair or, with `slots`, up to `count` pairs of which it is the template."""
    pair = Pair(prompt, contrast, answer, rival)
    return Behavior(filled(pair, slots, count) if slots.strip() else (pair,), tuple(noise), special)


_Slot = tuple[str, ...]  # names that are filled together, or the words that fill them


def _parsed(slots: str) -> list[tuple[list[_Slot], list[_Slot]]]:
    """From lines such as `France/Paris, Italy/Rome = Spain/Madrid, Japan/Tokyo`."""

    def listed(text: str) -> list[_Slot]:
        items = (tuple(word.strip() for word in item.split("/")) for item in text.split(",") if item.strip())
        return list(dict.fromkeys(items))

    lines = []
    for line in filter(str.strip, re.split("[;\n]", slots)):
        names, values = map(listed, line.partition("=")[::2])
        if not (names and values and all(map(all, names + values))):
            raise WorkbenchError(f"Write slots as “A, B = Tom, Anna, Paul; place = park, zoo”, not “{line.strip()}”.")
        if len(set(map(len, names + values))) > 1:
            raise WorkbenchError(f"In “{line.strip()}”, every slot and value needs as many words between slashes.")
        if len(values) < len(names):
            raise WorkbenchError(f"“{line.strip()}” needs at least {len(names)} different values.")
        lines.append((names, values))
    return lines


def filled(template: Pair, slots: str, count: int) -> tuple[Pair, ...]:
    """A slot is `{name}`, or else a word of the template itself. Slots that share a list get different values."""
    if not 0 < count <= MAX_PAIRS:
        raise WorkbenchError(f"A template gives between 1 and {MAX_PAIRS:,} pairs, not {count:,}.")
    lines, whole = _parsed(slots), "\n".join(astuple(template))
    names = [name for slots_of_line, _ in lines for slot in slots_of_line for name in slot]
    patterns = {x: re.escape(f"{{{x}}}") if f"{{{x}}}" in whole else rf"(?<!\w){re.escape(x)}(?!\w)" for x in names}
    for name in names:
        if names.count(name) > 1 or not re.search(patterns[name], whole):
            fault = "is given values twice" if names.count(name) > 1 else "is not in the prompt, contrast or answers"
            raise WorkbenchError(f"The slot “{name}” {fault}.")
    if unfilled := set(re.findall(r"\{(\w+)\}", whole)).difference(names):
        raise WorkbenchError(f"The slot {{{min(unfilled)}}} has no values.")
    names.sort(key=len, reverse=True)  # New York before York
    any_slot, rng = re.compile("|".join(f"({patterns[name]})" for name in names)), random.Random(0)

    def drawn() -> Pair:
        words: dict[str, str] = {}
        for slots_of_line, values in lines:
            for slot, value in zip(slots_of_line, rng.sample(values, len(slots_of_line)), strict=True):
                words.update(zip(slot, value, strict=True))
        return Pair(*(any_slot.sub(lambda x: words[names[(x.lastindex or 0) - 1]], text) for text in astuple(template)))

    pairs = {} if any(f"{{{name}}}" in whole for name in names) else {template: None}
    for _ in range(_TRIES * count):
        if len(pairs) < count:
            pairs[drawn()] = None
    return tuple(pairs)


def read_pairs(
    path: str | Path,
    limit: int | None = None,
    *,
    encoding: str | None = None,
    layout: str | None = None,
    columns: Mapping[str, str] = {},
) -> Items[Pair]:
    """A record file with a prompt and a contrast, and optionally an answer and a rival."""

    def pair(record: Fields) -> Pair:
        words = (record.text(role, required=False).strip() for role in ("answer", "rival"))
        return Pair(record.text("prompt").rstrip(" "), record.text("contrast").rstrip(" "), *words)

    options = RecordOptions(encoding=encoding, layout=layout, columns=columns)
    found = read_records(path, PAIR_KINDS, options, limit or MAX_PAIRS + 1).map(pair)
    if len(found.items) > MAX_PAIRS:
        raise WorkbenchError(f"{path} has more than {MAX_PAIRS:,} pairs. Take the first so many (--count).")
    return found
