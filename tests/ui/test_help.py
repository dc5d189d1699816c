import html

from PySide6.QtCore import QCoreApplication, QEvent, QPoint, Qt
from PySide6.QtGui import QHelpEvent, QTextDocument
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QTabWidget, QToolTip

from workbench.core.glossary import term_named
from workbench.core.storage import resource
from workbench.ui.help.glossary import Glossary
from workbench.ui.help.manual import Manual
from workbench.ui.help.pages import page_names, read_page
from workbench.ui.help.places import CONTENTS, PLACES, address_of
from workbench.ui.theme import theme


def activate(app):
    app.window.activateWindow()
    app.until(app.window.isActiveWindow, 10)


def press(app, *key):
    activate(app)
    QTest.keyClick(app.window, *key)


def sentence(name):
    return html.escape(term_named(name).sentence)


def top_line(manual):
    return manual.reader.cursorForPosition(QPoint(20, 12)).block().text()


def test_terms_are_explained_on_hover_and_the_users_text_is_not(app, tiny_folder, monkeypatch):
    shown = []
    monkeypatch.setattr(QToolTip, "showText", lambda _, text, *rest: shown.append(text))

    def hover(widget, point=None):
        shown.clear()
        point = point or widget.rect().center()
        QTest.mouseMove(app.window.windowHandle(), widget.mapTo(app.window, point))
        QCoreApplication.sendEvent(widget, QHelpEvent(QEvent.Type.ToolTip, point, widget.mapToGlobal(point)))
        return "".join(shown)

    app.open_model(tiny_folder)
    app.state.set_prompt("softmax")
    panel = app.panel("Attention")
    panel.overview.setCurrentIndex(1)
    app.settle()
    activate(app)
    assert sentence("head") in hover(panel.caption)
    assert sentence("heat map") in hover(panel.pictures.tabBar(), panel.pictures.tabBar().tabRect(0).center())
    assert sentence("head") in hover(panel.ranked.horizontalHeader().viewport(), QPoint(8, 8))
    assert sentence("induction") in hover(panel.kind)
    axis = panel.map.plotItem.getAxis("left").label
    assert sentence("query") in hover(panel.map.viewport(), panel.map.mapFromScene(axis.sceneBoundingRect().center()))
    both = hover(panel.weighted, QPoint(8, 8))
    assert both.index(html.escape(panel.weighted.toolTip())) < both.index(sentence("value norm"))

    assert "<b>" not in hover(panel.map.viewport())
    assert sentence("softmax") not in hover(app.window.header.prompt)
    panel.caption.setText("“<i>softmax” in data/logit.txt, by layer")
    assert hover(panel.caption).count("<b>") == 1


def test_every_panel_page_link_and_picture_is_in_the_manual(app):
    assert PLACES.keys() == app.window.docks.buttons.keys()
    addresses = [CONTENTS, *(link for name in page_names() for link in read_page(name).links)]
    for title, (file, heading, by_page) in PLACES.items():
        addresses += [address_of(file, each) for each in (heading, *by_page.values())]
        if by_page:
            app.window.docks.show_panel(title)
            tabs = app.window.docks.panels[title].findChildren(QTabWidget)
            assert by_page.keys() <= {each.tabText(n) for each in tabs for n in range(each.count())}
    for address in addresses:
        name, _, anchor = address.partition("#")
        assert anchor in ("", *read_page(name).anchors), address
    for image in (each for name in page_names() for each in read_page(name).images):
        assert resource(image).parent == resource("docs/images")


def test_f1_opens_the_manual_at_the_panel_and_it_can_be_browsed(app):
    app.panel("Attention")
    press(app, Qt.Key.Key_F1)
    manual = app.window.findChild(Manual)
    assert (manual.page, top_line(manual)) == ("docs/inspection.md", "Attention")
    picture = manual.reader.document().resource(QTextDocument.ResourceType.ImageResource, "docs/images/walkthrough.png")
    assert picture.width() > 500

    manual.reader.anchorClicked.emit("docs/editing.md#the-report")
    assert top_line(manual) == "The report"
    app.click(manual.back)
    assert top_line(manual) == "Attention"
    app.type(manual.search, "witten-bell")
    QTest.keyClick(manual.search, Qt.Key.Key_Return)
    assert manual.page != "docs/inspection.md"
    assert manual.reader.textCursor().selectedText() == "Witten-Bell"
    app.type(manual.search, "no such words")
    QTest.keyClick(manual.search, Qt.Key.Key_Return)
    assert manual.outcome.text() == "Not in the manual"

    theme.apply("dark", theme.scale)
    assert theme.color("accent").name() in manual.reader.document().defaultStyleSheet()
    train = app.panel("Train")
    train.pages.setCurrentWidget(train.experiments)
    press(app, Qt.Key.Key_F1)
    assert (manual.page, top_line(manual)) == ("docs/experiments.md", "Experiments")


def test_the_glossary_is_searched_by_any_spelling(app):
    press(app, Qt.Key.Key_G, Qt.KeyboardModifier.ControlModifier)
    glossary = app.window.findChild(Glossary)
    assert glossary in QApplication.topLevelWidgets()
    app.type(glossary.search, "rope")
    assert glossary.reader.toPlainText().startswith(f"rotary\n{term_named('rotary').sentence}")
    assert "softmax" not in glossary.reader.toPlainText()
