"""Reading a lesson, keeping answers, and what a report or a packed file holds."""

import json
import random
import re
import zipfile
from html.parser import HTMLParser

import pytest
from pypdf import PdfReader

import workbench
from workbench import WorkbenchError, lessons, workspaces
from workbench.core.events import drain
from workbench.core.lessons import library, materials
from workbench.core.lessons.page import Image, Prose, Question, parse_page
from workbench.core.lessons.views import LessonView

LESSON = """# Café à deux

1. [Look](view:One) at ![a dot](images/dot.png "Model: none.") this.
2. Then go on.

```question
Why *is* that?
```

```view one
Prompt = "Où est"
panel = ["Attention", "Sample"]
[Sample]
temperature = 0
```
"""


@pytest.fixture
def page(tmp_path):
    (folder := tmp_path / "course" / "images").mkdir(parents=True)
    (folder / "dot.png").write_bytes(b"not decoded here")
    (folder.parent / "week 1.md").write_text(LESSON, encoding="utf-8")
    return folder.parent / "week 1.md"


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_lesson_reads_the_same_however_it_was_saved(page, encoding):
    page.write_bytes(LESSON.replace("\n", "\r\n").encode(encoding))
    lesson = lessons.read(page)
    assert (lesson.title, lesson.problems, list(lesson.assets)) == ("Café à deux", [], ["images/dot.png"])
    assert [type(each) for each in lesson.page.parts] == [Prose, Image, Question]
    assert lesson.page.parts[0].html().count("<ol>") == 1
    assert lesson.page.views["one"] == LessonView(
        prompt="Où est", panel=["Attention", "Sample"], states={"Sample": {"temperature": 0}}
    )


def test_any_prompt_survives_being_written_as_a_view():
    rng, pieces = random.Random(0), ["```", "\n", "\r", '"""', "\\", "\0", "\t", " ", "é", "\u2028", "view x", "[A]"]
    for _ in range(200):
        text = "".join(rng.choices(pieces, k=8))
        view = LessonView(prompt=text, head=0, panel="Tokens", states={"Tokens": {"text": text}})
        assert parse_page("# T\n\n" + view.block("v")).views == {"v": view}


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("[a](view:absent)", "No usable view is named absent"),
        ("```view a\npromt = 'x'\n```", "line 1 cannot be used: Object contains unknown field `promt`"),
        ("```view a\nhead = -1\n```", "head"),
        ("```view a\nprompt = “x”\n```", "cannot be used"),
        ("```view a\n```\n```view A\n```", "another view has that name"),
        ("[a](../other.md)", "is switched off"),
        ("![a](https://example.invalid/a.png)", "only plainly named files"),
        ("![a](../private.png)", "only plainly named files"),
        ("![a](linked.png)", "only plainly named files"),
        ("![a](absent.png)", "not in the lesson's folder"),
        ("![a](<week 1.md>)", "PNG or JPEG"),
        ("```view a\ncorpus = '../private.png'\n```", "only plainly named files"),
    ],
)
def test_what_cannot_be_used_is_named_and_nothing_comes_from_outside(page, tmp_path, text, problem):
    (tmp_path / "private.png").write_bytes(b"private")
    (page.parent / "linked.png").symlink_to(tmp_path / "private.png")
    page.write_text(text, encoding="utf-8")
    lesson = lessons.read(page)
    assert problem in " ".join(lesson.problems)
    assert not lesson.assets


def test_a_lesson_opens_no_local_folder_and_names_a_download_first(page, tiny_folder, monkeypatch):
    monkeypatch.chdir(tiny_folder.parent)
    for name in (str(tiny_folder), tiny_folder.name, "~/model"):
        with pytest.raises(WorkbenchError, match="opens no folder of yours"):
            lessons.model(lessons.read(page), name)
    assert drain(materials.download_needed(lessons.read(page), "someone/unheard-of")) == "someone/unheard-of"


def test_a_lesson_past_the_limits_is_refused(page):
    for text, limit in (("a " * 150_000, "200,000 characters"), ("```question\na\n```\n" * 201, "200 questions")):
        page.write_text(text)
        with pytest.raises(WorkbenchError, match=limit):
            lessons.read(page)


def test_answers_outlive_reopening_and_rewording_and_the_original_is_untouched(page):
    lessons.own_copy(page).answer("Why *is* that?", lessons.Answer("Because."))
    copy = lessons.own_copy(page)
    reworded = library.rewrite_lesson(copy, LESSON.replace("Why", "How"))
    assert copy.answers() == reworded.orphans() == {"Why *is* that?": lessons.Answer("Because.")}
    assert (lessons.own_copy(page).text, lessons.read(page).answers()) == (LESSON, {})
    assert "Because." in lessons.report(reworded.path, page.with_suffix(".html")).read_text(encoding="utf-8")


def test_a_report_is_one_file_that_runs_and_loads_nothing(page, tmp_path, qapp):
    markup = "<script>alert(1)</script><img src=x onerror=alert(1)>"
    page.write_text(f"{LESSON}\n{markup} [j](javascript:alert(1))", encoding="utf-8")
    (copy := lessons.own_copy(page)).answer("Why *is* that?", lessons.Answer(f"Déjà vu {markup}"))
    packed, tags = lessons.pack(copy, tmp_path / "in.workbench", answers=True), []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(lessons.report(packed, tmp_path / "report.html").read_text(encoding="utf-8"))
    assert "script" not in dict(tags)
    assert [each[x][:5] for _, each in tags for x in ("src", "href", "onerror") if x in each] == ["#view", "data:"]
    written = " ".join(PdfReader(lessons.report(packed, tmp_path / "report.pdf")).pages[0].extract_text().split())
    assert all(each in written for each in ("Café à deux", "Déjà vu <script>", "temperature = 0"))
    with pytest.raises(WorkbenchError, match=r"\.html or \.pdf"):
        lessons.report(packed, tmp_path / "report.docx")


def test_a_packed_run_names_no_path_yet_its_owner_gets_the_run_back(corpus, tmp_path, monkeypatch):
    run = workbench.train(corpus, tmp_path / "run", steps=2, layers=1, width=32, context=16, device="cpu")
    edited = workbench.edit(run.model, "the cat sat", subject="cat", target="m", steps=2, force=True).model
    path = workspaces.save(tmp_path / "lab", workspaces.View(), edited, workspaces.Extras())
    assert not [name for name, data in members(path).items() if tmp_path.name.encode() in data]
    assert workspaces.load(path)[1].source == run.model.source
    monkeypatch.setenv("WORKBENCH_HOME", str(tmp_path / "another"))
    theirs = workspaces.load(path)[1]
    assert theirs.source.startswith(str(tmp_path / "another"))
    assert (theirs.fingerprint(), len(theirs.edits)) == (edited.fingerprint(), 1)


def test_a_state_can_name_only_files_that_the_workspace_holds(corpus, tmp_path):
    view = workspaces.View(states={"Tokens": {"results": [corpus]}})
    path = workspaces.save(tmp_path / "lab", view, None, workspaces.Extras())
    assert workspaces.load(path)[0].states["Tokens"]["results"][0].read_bytes() == corpus.read_bytes()
    about = members(path)["workspace.json"].decode()
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("workspace.json", re.sub(r'"files/[^"]*"', lambda _: json.dumps(str(corpus)), about))
    with pytest.raises(WorkbenchError, match="outside itself"):
        workspaces.load(path)
