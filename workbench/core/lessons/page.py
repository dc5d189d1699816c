"""A lesson's Markdown, parsed into prose, pictures, questions and views."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from html import escape
from urllib.parse import unquote

from markdown_it import MarkdownIt
from markdown_it.token import Token

from workbench.core.errors import WorkbenchError
from workbench.core.lessons.views import LessonView, parse_view

MAX_CHARACTERS, MAX_QUESTIONS = 200_000, 200
VIEW_LINK = "view:"
_MARKDOWN = MarkdownIt("commonmark", {"html": False}).enable("table")  # HTML in a lesson is shown as text


@dataclass(frozen=True)
class Prose:
    tokens: list[Token]

    def html(self, markup: Callable[[str], str] = escape) -> str:
        """`markup` turns a run of plain text, outside links, bold text and headings, into HTML."""
        marked = list(self.tokens)
        for place, token in enumerate(self.tokens):
            if token.children and self.tokens[place - 1].type != "heading_open":
                children = [
                    Token("html_inline", "", 0, content=markup(x.content)) if x.type == "text" and is_plain else x
                    for x, is_plain in _plain_or_not(token.children)
                ]
                marked[place] = token.copy(children=children)
        return str(_MARKDOWN.renderer.render(marked, _MARKDOWN.options, {}))


@dataclass(frozen=True)
class Image:
    file: str
    title: str
    caption: str


@dataclass(frozen=True)
class Question:
    key: str  # its words, under which its answer is kept
    parts: list[Prose | Image]


@dataclass
class Page:
    title: str = ""
    parts: list[Prose | Image | Question] = field(default_factory=list)
    views: dict[str, LessonView] = field(default_factory=dict)
    links: list[str] = field(default_factory=list)  # the names of the views that it links to, in order
    images: list[Image] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # the rest of the page is still of use

    @property
    def questions(self) -> list[Question]:
        return [each for each in self.parts if isinstance(each, Question)]


def parse_page(text: str) -> Page:
    if len(text) > MAX_CHARACTERS:
        raise WorkbenchError(f"A lesson may have {MAX_CHARACTERS:,} characters, and this one has {len(text):,}.")
    page, tokens = Page(), _MARKDOWN.parse(text)
    headings = (tokens[place + 1].children or [] for place, each in enumerate(tokens) if each.type == "heading_open")
    page.title = "".join(each.content for each in next(headings, [])) or "Untitled lesson"
    _add_parts(tokens, page, page.parts)
    if len(page.questions) > MAX_QUESTIONS:
        raise WorkbenchError(f"A lesson may have {MAX_QUESTIONS} questions, and this one has {len(page.questions)}.")
    page.problems += [
        f"No usable view is named {each}." for each in dict.fromkeys(page.links) if each not in page.views
    ]
    return page


def _plain_or_not(children: list[Token]) -> Iterator[tuple[Token, bool]]:
    depth = 0
    for each in children:
        depth += each.nesting * (each.tag in ("a", "strong"))
        yield each, not depth


def _add_parts(tokens: list[Token], page: Page, parts: list) -> None:
    """Pictures and questions are widgets of their own, so each follows the paragraph or list that holds it."""
    prose: list[Token] = []
    waiting: list[Image | Question] = []
    for token in tokens:
        kind, _, name = token.info.strip().partition(" ")
        if token.type == "fence" and kind.lower() == "view":
            _add_view(name.strip().lower(), token, page)
        elif token.type == "fence" and kind.lower() == "question" and parts is page.parts:
            waiting.append(_question(f"{name}\n{token.content}", page, waiting))
        else:
            waiting += _take_images(token, page)
            _check_links(token, page)
            prose.append(token)
        if token is tokens[-1] or (waiting and token.level == 0 and token.nesting < 1):
            if any(each.children or each.type in ("fence", "code_block", "hr") for each in prose):
                parts.append(Prose(prose))
            parts += waiting
            prose, waiting = [], []


def _add_view(name: str, token: Token, page: Page) -> None:
    try:
        if name in page.views:
            raise WorkbenchError("another view has that name")
        page.views[name] = parse_view(token.content)
    except WorkbenchError as error:
        page.problems.append(f"The view {name} on line {(token.map or [0])[0] + 1} cannot be used: {error}.")


def _question(text: str, page: Page, waiting: list[Image | Question]) -> Question:
    taken = {each.key for each in (*page.parts, *waiting) if isinstance(each, Question)}
    words = key = " ".join(text.split())
    for repeat in range(2, MAX_QUESTIONS + 2):
        if key not in taken:
            break
        key = f"{words} ({repeat})"
    question = Question(key, [])
    _add_parts(_MARKDOWN.parse(text), page, question.parts)
    return question


def _take_images(token: Token, page: Page) -> list[Image]:
    images = [
        Image(unquote(str(each.attrs["src"])).removeprefix("./"), each.content, str(each.attrs.get("title", "")))
        for each in token.children or []
        if each.type == "image"
    ]
    if images:
        token.children = [each for each in token.children or [] if each.type != "image"]
    page.images += images
    return images


def _check_links(token: Token, page: Page) -> None:
    for link in (each for each in token.children or [] if each.type == "link_open"):
        address = unquote(str(link.attrs["href"]))
        if address.lower().startswith(VIEW_LINK):
            page.links.append(address[len(VIEW_LINK) :].strip().lower())
            link.attrs["href"] = VIEW_LINK + page.links[-1]
        elif not address.lower().startswith(("https://", "http://")):
            page.problems.append(f"The link to {address[:80]} is switched off: link to a view or a web page.")
            del link.attrs["href"]
