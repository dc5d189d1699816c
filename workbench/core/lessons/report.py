"""A lesson with its answers, or a workspace, as one HTML page that needs no other file."""

import base64
from html import escape
from pathlib import Path
from string import Template
from typing import Any

import msgspec

from workbench.core.errors import WorkbenchError
from workbench.core.events import Job, Notice
from workbench.core.lessons.figures import KeptFigure, settings_text
from workbench.core.lessons.lesson import IMAGE_TYPES, Answer, Lesson
from workbench.core.lessons.library import is_workspace, lesson_in, read_lesson
from workbench.core.lessons.page import VIEW_LINK, Image, Prose, Question
from workbench.core.storage import resource
from workbench.core.workspace import RESULTS, View, read_workspace


def settings_of(states: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Each panel's state without its results. A panel that is left with nothing is left out."""
    panels = {title: state for title, state in states.items() if isinstance(state, dict)}
    settings = {title: {key: x for key, x in state.items() if key != RESULTS} for title, state in panels.items()}
    return {title: each for title, each in settings.items() if each}


def report_of(source: str | Path) -> Job[str]:
    """Of a lesson's name or file, or of a workspace."""
    lesson, view, model = None, View(), ""
    if is_workspace(source):
        view, about, _ = yield from read_workspace(source)
        lesson, model = lesson_in(view), str(about.get("name", ""))
    else:
        lesson = yield from read_lesson(source)
    yield from map(Notice, lesson.problems if lesson else ())
    return report_html(lesson, view, model)


def report_html(lesson: Lesson | None, view: View, model: str = "") -> str:
    body = [*_lesson(lesson)] if lesson else ["<h1>Workspace</h1>"]
    if view.panels or model:
        shown = {"model": model, "prompt": view.prompt, "answer": view.answer, "panels": ", ".join(view.panels)}
        selection = {name: index for name, index in view.selection.items() if index not in (None, -1)}
        body += ["<h2>The window</h2>", _table(shown | {"selection": selection} | settings_of(view.states))]
        try:
            body += map(_kept_figure, msgspec.convert(view.figures, list[KeptFigure]))
        except msgspec.ValidationError as error:
            raise WorkbenchError(f"The workspace's figures are damaged: {error}.") from error
    page = Template(resource("report.html").read_text(encoding="utf-8"))
    return page.substitute(title=escape(lesson.title if lesson else "Workspace"), body="\n".join(body))


def _lesson(lesson: Lesson) -> list[str]:
    answers, body, number = lesson.answers(), [], 0
    for part in lesson.page.parts:
        if isinstance(part, Question):
            number += 1
            body += _question(f"Question {number}", "".join(_part(lesson, each) for each in part.parts))
            body += _answer(answers.get(part.key, Answer()))
        else:
            body.append(_part(lesson, part))
    for key, answer in lesson.orphans().items():
        body += _question("A question that is no longer in the lesson", f"<p>{escape(key)}</p>") + _answer(answer)
    body += ["<h2>The views that this lesson opens</h2>"] * bool(lesson.page.views)
    for name, view in lesson.page.views.items():
        anchor = f'<a name="{escape(VIEW_LINK + name)}"><b>{escape(name)}</b></a>'
        body.append(f'<p class="muted">{anchor}: {escape(settings_text(view.fields))}</p>')
    return body


def _part(lesson: Lesson, part: Prose | Image) -> str:
    if isinstance(part, Prose):
        return part.html().replace(f'<a href="{VIEW_LINK}', f'<a href="#{VIEW_LINK}')
    if path := lesson.assets.get(part.file):
        return _figure(path.read_bytes(), IMAGE_TYPES.get(path.suffix.lower(), ""), part.title, part.caption)
    return f'<p class="muted">The picture {escape(part.file[:80])} is left out.</p>'


def _question(heading: str, words: str) -> list[str]:
    return [f'<table class="question" width="100%"><tr><td class="asked"><b>{heading}</b>{words}</td></tr></table>']


def _answer(answer: Answer) -> list[str]:
    blank = '<p class="muted">Not answered.</p>' * (not answer.figures)
    text = f'<p class="answer">{escape(answer.text)}</p>' if answer.text.strip() else blank
    return [text, *map(_kept_figure, answer.figures)]


def _kept_figure(figure: KeptFigure) -> str:
    return _figure(figure.png, "image/png", figure.title, figure.caption)


def _figure(data: bytes, media_type: str, title: str, caption: str) -> str:
    source = f"data:{media_type};base64,{base64.b64encode(data).decode()}"
    return (
        f'<p class="figure"><img alt="{escape(title)}" src="{source}"></p>'
        f'<p class="muted"><b>{escape(title)}</b><br>{escape(caption)}</p>'
    )


def _table(fields: dict[str, Any]) -> str:
    texts = {name: settings_text(each) if isinstance(each, dict) else str(each) for name, each in fields.items()}
    rows = (
        f'<tr><td class="name">{escape(x)}</td><td class="value">{escape(y)}</td></tr>' for x, y in texts.items() if y
    )
    return f"<table>{''.join(rows)}</table>"
