"""Two sets of texts, from a file of labelled ones or from the problems of a task. No torch here."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from workbench.core.errors import WorkbenchError
from workbench.core.evaluation.task_examples import class_words, examples_of
from workbench.core.text.fields import as_label
from workbench.core.text.records import RecordOptions, read_records
from workbench.core.text.task_sets import read_problems

LABELLED_KINDS = ("classification",)
DEFAULT_TEXTS, MOST_TEXTS = 300, 2000  # of each sort
_PROBLEMS = 240


class UnknownLabelError(WorkbenchError):
    pass


@dataclass(frozen=True)
class TextSets:
    label: str
    having: list[str]
    lacking: list[str]
    about: str  # how the file was read


def sets_by_answer(path: Path) -> TextSets:
    """From a run's problems: the third whose answers come last in order, against the third whose answers come first."""
    problems = read_problems(path, _PROBLEMS)
    are_numbers = all(each.answer.isdecimal() for each in problems)
    problems.sort(key=lambda each: (len(each.answer) * are_numbers, each.answer))
    prompts, third = [" ".join(each.prompt.splitlines()) for each in problems], max(1, len(problems) // 3)
    label, lacking = ("large answer", "small") if are_numbers else ("answer late in the alphabet", "early")
    return TextSets(label, prompts[-third:], prompts[:third], f"Held-out prompts: {label}, against {lacking}.")


def read_text_sets(
    path: str | Path,
    label: str | None = None,
    limit: int = DEFAULT_TEXTS,
    *,
    encoding: str | None = None,
    layout: str | None = None,
    columns: Mapping[str, str] = {},
) -> TextSets:
    """The first `limit` texts with one label, and as many with any other. Of two labels, the default is the later."""
    found = examples_of(
        read_records(path, LABELLED_KINDS, RecordOptions(encoding=encoding, layout=layout, columns=columns))
    )
    words, labels = class_words(found), defaultdict[str, set[str]](set)
    for each in found.items:
        labels[" ".join(" ".join(each.texts).split())].add(as_label(each.answer))
    classes = sorted({each for given in labels.values() for each in given})
    names = {each: words.get(each, each) for each in classes}
    wanted = [x for x in classes if as_label(label) in (x, as_label(names[x]))] if label else classes[1:]
    if len(classes) < 2 or len(wanted) != 1:
        raise UnknownLabelError(
            f"{Path(path).name} has the labels {', '.join(names.values())[:200]}. "
            + ("Name the one to set against the others." if len(classes) > 1 else "Two or more are needed.")
        )
    having = [text for text, given in labels.items() if given == {wanted[0]}]
    lacking = [text for text, given in labels.items() if wanted[0] not in given]
    both = len(labels) - len(having) - len(lacking)
    remarks = [found.about, found.summary, f"Left out: {both:,} texts that have both labels." * bool(both)]
    remarks.append(f"The first {limit:,} of each sort are used." * (max(len(having), len(lacking)) > limit))
    return TextSets(names[wanted[0]], having[:limit], lacking[:limit], " ".join(filter(None, remarks)))
