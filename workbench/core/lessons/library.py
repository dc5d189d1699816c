"""The lessons that come with the workbench, and the user's copies, which hold their answers and changes."""

import hashlib
import re
import shutil
from contextlib import suppress
from pathlib import Path
from zipfile import is_zipfile

from workbench.core.errors import WorkbenchError
from workbench.core.events import Job
from workbench.core.lessons.lesson import ANSWERS, PAGE, Lesson, write_answers
from workbench.core.storage import atomic_folder, data_dir, resource, unused_folder, write_text
from workbench.core.workspace import SUFFIX, Extras, View, read_workspace, save_workspace

_OWN = "own"  # starts the name of a copy whose text the user has written or changed


def _copies() -> Path:
    return data_dir() / "lessons"


def shipped_lessons() -> dict[str, Path]:
    """In the order in which to take them, which the number before each file's name gives."""
    return {path.stem.partition("-")[2]: path for path in sorted(resource("lessons").glob("*.md"))}


def saved_lessons() -> dict[str, Path]:
    """The user's copies, the latest first."""
    pages = sorted(_copies().glob(f"[!.]*/{PAGE}"), key=lambda path: -path.parent.stat().st_mtime)
    return {path.parent.name: path for path in pages}


def readable(paths: dict[str, Path]) -> dict[str, Lesson]:
    """For a list. Opening a damaged one by its name gives the reason."""
    lessons = {}
    for name, path in paths.items():
        with suppress(WorkbenchError, OSError):
            lessons[name] = Lesson(path)
    return lessons


def is_workspace(source: str | Path) -> bool:
    return Path(source).is_file() and (Path(source).suffix.lower() == SUFFIX or is_zipfile(source))


def lesson_in(view: View) -> Lesson | None:
    return Lesson(view.lesson[PAGE]) if PAGE in view.lesson else None


def read_lesson(source: str | Path) -> Job[Lesson]:
    """By its name, or from a Markdown file or a workspace."""
    if is_workspace(source):
        if lesson := lesson_in((yield from read_workspace(source))[0]):
            return lesson
        raise WorkbenchError(f"{source} holds no lesson.")
    named = shipped_lessons() | saved_lessons()
    if not (path := named.get(source.lower() if isinstance(source, str) else "", Path(source))).is_file():
        raise WorkbenchError(f"{source} is not a file, or one of the lessons: {', '.join(shipped_lessons())}.")
    if not (lesson := Lesson(path)).text.strip() and not lesson.has_answers:
        raise WorkbenchError(f"{path} is empty.")
    return lesson


def copy_name(lesson: Lesson) -> str:
    """It follows the content: a lesson that is opened again finds its answers, and two students' never meet."""
    digest = hashlib.sha256(lesson.text.encode())
    for name, path in sorted(lesson.files(answers=True).items()):
        if name != PAGE:
            with path.open("rb") as file:
                digest.update(name.encode() + hashlib.file_digest(file, "sha256").digest())
    return "-".join([*re.findall("[a-z0-9]+", lesson.title.lower())[:4], digest.hexdigest()[:10]])


def _copy(lesson: Lesson, folder: Path) -> Lesson:
    with atomic_folder(folder, shared=True) as scratch:
        for name, path in lesson.assets.items():
            (scratch / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, scratch / name)
        write_answers(scratch, lesson.answers())
        write_text(scratch / PAGE, lesson.text)
    return Lesson(folder / PAGE)


def working_copy(lesson: Lesson) -> Lesson:
    """The copy to answer in. The original is never written to."""
    if lesson.folder.resolve().parent == _copies().resolve():
        return lesson
    folder = _copies() / copy_name(lesson)
    return Lesson(folder / PAGE) if (folder / ANSWERS).is_file() else _copy(lesson, folder)


def open_lesson(source: str | Path) -> Job[Lesson]:
    """The user's copy of a lesson, with the answers that they have given so far."""
    return working_copy((yield from read_lesson(source)))


def rewrite_lesson(lesson: Lesson | None, text: str) -> Lesson:
    """A first change makes a new copy, so that the lesson as it came can still be opened."""
    if lesson is None or not (lesson.has_answers and re.fullmatch(rf"{_OWN}-\d+", lesson.folder.name)):
        folder = unused_folder(_copies(), _OWN)
        lesson = _copy(lesson or Lesson(folder / PAGE, text), folder)
    changed = Lesson(lesson.path, text)
    write_text(lesson.path, text)
    return changed


def pack_lesson(lesson: Lesson, path: str | Path, answers: bool) -> Job[Path]:
    """A workspace of the lesson alone, to hand out, or with its answers, to hand in. Nothing else is in it."""
    return save_workspace(path, View(lesson=lesson.files(answers)), None, Extras())
