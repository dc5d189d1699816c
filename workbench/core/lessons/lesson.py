"""A lesson on disk: a Markdown file, and the files beside it that it names."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from workbench.core.errors import WorkbenchError
from workbench.core.lessons.figures import KeptFigure
from workbench.core.lessons.page import MAX_CHARACTERS, parse_page
from workbench.core.storage import FORMAT_VERSION, check_version, read_json_object, write_json
from workbench.core.text.fact_world import FACT_WORLD
from workbench.core.text.files import read_text
from workbench.core.workspace import LESSON_FILE, SUFFIX

PAGE, ANSWERS = "lesson.md", "answers.json"  # in a user's copy, and in a workspace
IMAGE_TYPES = {".png": "image/png", ".jpg": "image/jpeg", ".jpeg": "image/jpeg"}
_MOST_IMAGE_BYTES, _MOST_ANSWER_BYTES = 20_000_000, 64_000_000


@dataclass(frozen=True)
class Answer:
    text: str = ""
    figures: list[KeptFigure] = field(default_factory=list)


class Lesson:
    def __init__(self, path: Path, text: str | None = None) -> None:
        """`text` stands in for what the file holds."""
        if text is None and path.stat().st_size > 4 * MAX_CHARACTERS:
            raise WorkbenchError(f"{path} is too long for a lesson, which may have {MAX_CHARACTERS:,} characters.")
        self.path, self.folder = path, path.parent
        self.text = read_text(path, "utf-8" if self.has_answers else None) if text is None else text
        self.page = parse_page(self.text)
        self.title, self.problems = self.page.title, list(self.page.problems)
        self.assets: dict[str, Path] = {}  # the files that it names and may use
        for image in self.page.images:
            self._take(image.file, is_image=True)
        for view in self.page.views.values():
            if view.model and view.model.endswith(SUFFIX):
                self._take(view.model)
            if view.corpus and view.corpus != FACT_WORLD:
                self._take(view.corpus)

    def _take(self, name: str, is_image: bool = False) -> None:
        path = self.folder / name
        if not re.fullmatch(LESSON_FILE, name) or not path.resolve().is_relative_to(self.folder.resolve()):
            problem = "a lesson uses only plainly named files in its own folder"
        elif name.lower() in (PAGE, ANSWERS) or not path.is_file():
            problem = "it is not in the lesson's folder"
        elif is_image and (path.suffix.lower() not in IMAGE_TYPES or path.stat().st_size > _MOST_IMAGE_BYTES):
            problem = f"a picture must be a PNG or JPEG of at most {_MOST_IMAGE_BYTES // 10**6} MB"
        else:
            self.assets[name] = path
            return
        self.problems.append(f"{name[:80]} is left out: {problem}.")

    def asset(self, name: str) -> Path:
        if name not in self.assets:
            raise WorkbenchError(f"{name[:80]} is not among this lesson's files.")
        return self.assets[name]

    @property
    def has_answers(self) -> bool:
        """True of every user's copy, and of a lesson that was handed in."""
        return self.path.name == PAGE and (self.folder / ANSWERS).is_file()

    def files(self, answers: bool) -> dict[str, Path]:
        """What travels in a workspace. A file that the text no longer names stays behind."""
        return {PAGE: self.path, **self.assets} | (
            {ANSWERS: self.folder / ANSWERS} if answers and self.has_answers else {}
        )

    def answers(self) -> dict[str, Answer]:
        """By the question's key. An answer is kept even if its question is later reworded or removed."""
        if not self.has_answers:
            return {}
        if (path := self.folder / ANSWERS).stat().st_size > 2 * _MOST_ANSWER_BYTES:
            raise WorkbenchError(f"{path} is larger than a lesson's answers can be.")
        check_version(stored := read_json_object(path), path)
        try:
            return msgspec.convert(stored.get("answers"), dict[str, Answer])
        except msgspec.ValidationError as error:
            raise WorkbenchError(f"{path} is damaged: {error}.") from error

    def orphans(self) -> dict[str, Answer]:
        keys = {each.key for each in self.page.questions}
        return {key: answer for key, answer in self.answers().items() if key not in keys}

    def answer(self, key: str, answer: Answer) -> None:
        """The file is read again first, so that two windows keep each other's answers."""
        if not self.has_answers:
            raise WorkbenchError("Answers go in your own copy of a lesson. Open it first.")
        write_answers(self.folder, self.answers() | {key: answer})


def write_answers(folder: Path, answers: dict[str, Answer]) -> None:
    given = {key: each for key, each in answers.items() if each != Answer()}
    if len(msgspec.json.encode(given)) > _MOST_ANSWER_BYTES:
        raise WorkbenchError(f"The answers to a lesson may take {_MOST_ANSWER_BYTES // 10**6} MB. Remove a figure.")
    write_json(folder / ANSWERS, {"format_version": FORMAT_VERSION, "answers": msgspec.to_builtins(given)})
