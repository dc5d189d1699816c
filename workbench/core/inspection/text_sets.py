"""Two sets of texts, from a file of labelled ones or from the problems of a task. No torch here."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from os.path import commonprefix
from pathlib import Path

from workbench.core.errors import WorkbenchError
from workbench.core.evaluation.task_examples import class_words, examples_of
from workbench.core.text.fields import as_label
from workbench.core.text.records import RecordOptions, read_records
from workbench.core.text.task_sets import read_problems

LABELLED_KINDS = ("classification",)
DEFAULT_TEXTS, MOST_TEXTS = 300, 2000  # of each sort
_PROBLEMS, _LEAST_ALIKE, _OF_EACH_SORT = 8000, 40, 80


class UnknownLabelError(WorkbenchError):
    pass


@dataclass(frozen=True)
class TextSets:
    label: str
    having: list[str]
    lacking: list[str]
    about: str  # how the file was read


def sets_by_answer(path: Path) -> TextSets:
    """From a run's problems: those with the commonest answer against others, so that steering brings that answer on.

    Where answers seldom repeat, it is their commonest start.
    """
    problems = read_problems(path, _PROBLEMS)
    answers, verb = [each.answer for each in problems], "is"
    if max(Counter(answers).values()) < _LEAST_ALIKE:
        shared = len(commonprefix(answers))  # noqa: RUF071  (by characters, as meant)
        answers, verb = [each[: shared + 1] for each in answers], "starts with"
    ((commonest, _),) = Counter(answers).most_common(1)
    prompts = [(" ".join(each.prompt.splitlines()), x == commonest) for each, x in zip(problems, answers, strict=True)]
    having, lacking = ([text for text, has in prompts if has is side][:_OF_EACH_SORT] for side in (True, False))
    label = f"answer {verb} {commonest}"
    return TextSets(label, having, lacking, f"Held-out prompts whose {label}, against others.")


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
