"""The manual's Markdown files as the HTML that Qt can show. An address is a path from the README's folder."""

import posixpath
import re
from dataclasses import dataclass
from functools import cache

from markdown_it import MarkdownIt
from markdown_it.token import Token

from workbench.core.storage import resource

FIRST_PAGE = "README.md"
_MARKDOWN = MarkdownIt("commonmark", {"html": False}).enable("table")


@dataclass(frozen=True)
class Page:
    title: str
    html: str
    text: str
    anchors: list[str]
    links: list[str]  # to the manual's own pages, with any anchor
    images: list[str]


@cache
def page_names() -> list[str]:
    """In the order of the README's table, which ends it."""
    names = {f"docs/{path.name}" for path in resource("docs").glob("*.md")}
    readme = resource(FIRST_PAGE).read_text(encoding="utf-8")
    return [FIRST_PAGE, *sorted(names, key=lambda name: (name not in readme, readme.rfind(name), name))]


def _words(inline: Token) -> str:
    return "".join(" " if each.type == "softbreak" else each.content for each in inline.children or ())


def _anchor(heading: str) -> str:
    """As GitHub makes it, so that one link serves in both places."""
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def _address(page: str, link: object) -> str:
    path, mark, anchor = str(link).partition("#")
    return (posixpath.normpath(posixpath.join(posixpath.dirname(page), path)) if path else page) + mark + anchor


@cache
def read_page(name: str) -> Page:
    tokens = _MARKDOWN.parse(resource(name).read_text(encoding="utf-8"))
    headings, links, images = list[str](), list[str](), list[str]()
    for before, token in zip([None, *tokens], tokens, strict=False):
        if before and before.type == "heading_open":
            headings.append(_words(token))
            before.attrSet("id", _anchor(headings[-1]))
        elif token.type == "table_open":
            token.attrs = {"width": "100%", "cellspacing": "0"}
        for part in token.children or ():
            if part.type == "image":
                images.append(_address(name, part.attrs["src"]))
                part.attrSet("src", images[-1])
            elif part.type == "link_open":
                address = _address(name, part.attrs.pop("href"))
                if address.partition("#")[0] in page_names():  # any other link stays as plain words
                    links.append(address)
                    part.attrSet("href", address)
    html = _MARKDOWN.renderer.render(tokens, _MARKDOWN.options, {}).replace("\n</code></pre>", "</code></pre>")
    text = "\n".join(_words(each) if each.children else each.content for each in tokens)
    return Page(headings[0], html, text, list(map(_anchor, headings)), links, images)
