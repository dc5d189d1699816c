"""Prompts with answers to train on, and the built-in tasks that make them. No torch here."""

import json
import random
import re
import string
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from workbench.core.errors import WorkbenchError
from workbench.core.storage import RECIPE

MODULAR_ADDITION, MODULUS = "modular-addition", 97
TASK_FILES = TRAINED_ON, HELD_OUT, LONGER = "train.jsonl", "held-out.jsonl", "longer.jsonl"  # in a run's folder
_DRAWS, _LONGER_DRAWS = 24_000, 400


class Problem(NamedTuple):
    prompt: str
    answer: str


@dataclass(frozen=True)
class TaskSet:
    train: list[Problem]
    held_out: list[Problem]
    longer: list[Problem]  # longer than any that it trains on

    def save(self, folder: Path) -> None:
        """As record files, which Evaluate reads like any other."""
        for name, problems in zip(TASK_FILES, (self.train, self.held_out, self.longer), strict=True):
            lines = (json.dumps(each._asdict(), ensure_ascii=False) + "\n" for each in problems)
            (folder / name).write_bytes("".join(lines).encode())


def is_task_run(folder: Path | None) -> bool:
    return bool(folder and all((folder / name).is_file() for name in (RECIPE, HELD_OUT)))


def read_problems(path: Path, limit: int | None = None) -> list[Problem]:
    """One of a run's own files."""
    try:
        records = map(json.loads, path.read_bytes().splitlines()[:limit])
        return [Problem(str(each["prompt"]), str(each["answer"])) for each in records]
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise WorkbenchError(f"{path} is damaged ({error}).") from error


def split(problems: Sequence[Problem], held_out: float, seed: int, longer: Sequence[Problem] = ()) -> TaskSet:
    """By prompt, so that no held-out prompt is also trained on."""
    prompts = list(dict.fromkeys(each.prompt for each in problems))
    if len(prompts) < 2:
        raise WorkbenchError("A task needs at least two different prompts: one to train on, and one to hold out.")
    rng = random.Random(seed)
    held = set(rng.sample(prompts, min(len(prompts) - 1, max(1, round(held_out * len(prompts))))))
    shuffled = rng.sample(list(dict.fromkeys(problems)), len(set(problems)))
    return TaskSet([x for x in shuffled if x.prompt not in held], [x for x in shuffled if x.prompt in held], [*longer])


def _sorting(rng: random.Random, length: int) -> Problem:
    digits = "".join(rng.choices("123456789", k=length))
    return Problem(f"{digits}>", "".join(sorted(digits)))


def _copying(rng: random.Random, length: int) -> Problem:
    """The copy starts at a random letter, so counting positions is no help: the letter has to be found."""
    letters, start = "".join(rng.sample(string.ascii_lowercase, length)), rng.randrange(length - 3)
    return Problem(f"{letters}>{letters[start]}", letters[start + 1 :])


def _directly(a: int, b: int) -> str:
    return str(a + b)


def _with_scratchpad(a: int, b: int) -> str:
    """Column by column from the right, each with its carry: 57+68 gives 7+8+0=15,5+6+1=12>125."""
    columns, carry = [], 0
    for x, y in zip(reversed(str(a)), reversed(str(b)), strict=True):
        total = int(x) + int(y) + carry
        columns.append(f"{x}+{y}+{carry}={total:02}")
        carry = total // 10
    return f"{','.join(columns)}>{a + b}"


def _by_calculator(a: int, b: int) -> str:
    return f"[{a}+{b}]"


def with_calls_answered(text: str) -> str:
    """Each call of the calculator, followed by what it returns."""
    return re.sub(r"\[(\d{1,99})\+(\d{1,99})\]", lambda call: f"{call[0]} → {int(call[1]) + int(call[2])}", text)


def _addition(answer: Callable[[int, int], str], rng: random.Random, digits: int) -> Problem:
    a, b = (rng.randrange(10 ** (digits - 1) if digits > 1 else 0, 10**digits) for _ in range(2))
    return Problem(f"{a}+{b}=", answer(a, b))


@dataclass(frozen=True)
class BuiltInTask:
    title: str
    about: str
    held_out: float = 0.1
    draw: Callable[[random.Random, int], Problem] | None = None  # one problem of a length; None lists them all
    lengths: Sequence[int] = ()
    longer: Sequence[int] = ()
    unit: str = ""  # of its lengths

    def problems(self, held_out: float | None, seed: int) -> TaskSet:
        if not (draw := self.draw):
            numbers = range(MODULUS)
            pairs = [Problem(f"{a}+{b}=", str((a + b) % MODULUS)) for a in numbers for b in numbers]
            return split(pairs, held_out or self.held_out, seed)
        rng = random.Random(seed)
        usual, longer = (
            [draw(rng, rng.choice(lengths)) for _ in range(count)]
            for lengths, count in ((self.lengths, _DRAWS), (self.longer, _LONGER_DRAWS))
        )
        return split(usual, held_out or self.held_out, seed, longer)


def _sums(title: str, about: str, answer: Callable[[int, int], str]) -> BuiltInTask:
    return BuiltInTask(title, about, 0.1, partial(_addition, answer), range(1, 6), (6, 7), "digits in each number")


TASKS = {
    MODULAR_ADDITION: BuiltInTask(
        "Modular addition",
        f"Add two numbers on a clock with {MODULUS} hours. The model first memorises, and only later generalises.",
        held_out=0.8,
    ),
    "sorting": BuiltInTask("Sorting", "Put digits in order.", 0.1, _sorting, range(4, 11), (11, 12, 13), "digits"),
    "copying": BuiltInTask(
        "Copying",
        "Find a letter in a row, and copy what follows it. This takes an induction head, and so two layers.",
        draw=_copying,
        lengths=range(6, 19),
        longer=range(19, 25),
        unit="letters",
    ),
    "addition": _sums("Addition", "Add two numbers of up to five digits, and write only the sum.", _directly),
    "addition-scratchpad": _sums(
        "Addition, scratchpad", "Add two numbers column by column, and then write the sum.", _with_scratchpad
    ),
    "addition-calculator": _sums(
        "Addition, calculator", "Hand the sum to a calculator, by writing it in brackets.", _by_calculator
    ),
}


def length_of(task: str, prompt: str) -> int:
    """In the task's own unit. A user's prompts are measured in characters."""
    return len(re.split("[+>]", prompt)[0]) if task in TASKS else len(prompt)
