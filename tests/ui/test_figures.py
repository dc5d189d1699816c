import csv
from xml.etree import ElementTree

import pytest
from PySide6.QtGui import QColor, QGuiApplication, QImage

from workbench.core.errors import WorkbenchError
from workbench.ui.figures.drawing import Figure, Style
from workbench.ui.figures.export import ExportDialog
from workbench.ui.theme import theme


def check_export(picture):
    """It is titled, holds more than its title, and leaves its widget as it was."""
    before = picture.widget.grab().toImage()
    image = Figure(picture, Style(800, title="", subtitle="")).image()
    blank = QImage(image)
    blank.fill(image.pixelColor(0, 0))
    assert picture.title
    assert image != blank, picture.title
    assert picture.widget.grab().toImage() == before, picture.title


@pytest.fixture
def heat_map(app, tiny_folder):
    app.open_model(tiny_folder)
    app.state.set_prompt("<b>&")
    yield app.panel("Prediction").lens_map
    theme.apply("light", 1.0)


def test_a_figure_is_light_titled_unmarked_and_of_the_chosen_size(app, heat_map):
    def figure():
        return Figure(heat_map.picture, Style(900, 500))

    light = figure().image()
    theme.apply("dark", 1.0)
    app.state.select(layer=1)
    app.settle()
    assert figure().image() == light
    assert (light.width(), light.height(), light.pixelColor(0, 0)) == (900, 500, QColor("white"))
    texts = set(ElementTree.fromstring(figure().data("svg")).itertext())
    assert {"Logit lens: the top token after each layer", "tiny-gpt2 · “<b>&”", "<", "&", "0.4"} <= texts
    assert figure().data("pdf").startswith(b"%PDF")
    assert QImage.fromData(figure().data("png")).convertToFormat(light.format()) == light


def test_the_dialog_saves_with_the_data_and_copies(app, heat_map, tmp_path, monkeypatch):
    monkeypatch.setattr(ExportDialog, "chosen", Style())
    dialog = ExportDialog(heat_map.picture)
    dialog.across.setValue(600)
    dialog.with_data.setChecked(True)
    with pytest.raises(WorkbenchError, match=r"must end in \.png, \.svg or \.pdf"):
        dialog.save(tmp_path / "lens.gif")
    dialog.save(tmp_path / "lens.png")
    assert QImage(str(tmp_path / "lens.png")).width() == 600
    header, *rows = csv.reader((tmp_path / "lens.csv").read_text("utf-8-sig").splitlines())
    assert header[1:] == list("<b>&")
    assert [list(map(float, row[1:])) for row in rows[:2]] == heat_map.values.tolist()
    assert [row[0] for row in rows] == ["0", "1", "0, text", "1, text"]
    next(each for each in heat_map.actions() if each.text() == "Copy figure").trigger()
    assert QGuiApplication.clipboard().image().width() == 600
    QGuiApplication.clipboard().clear()
