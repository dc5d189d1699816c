"""Writing a report, as HTML or as a PDF that Qt lays out from the same page."""

from pathlib import Path

from workbench.core.errors import WorkbenchError
from workbench.core.storage import atomic_file, write_text

_MARGIN_MM, _DPI, _POINTS = 18, 96, 10


def require_report_name(path: Path) -> None:
    if path.suffix.lower() not in (".html", ".htm", ".pdf"):
        raise WorkbenchError(f"A report's name must end in .html or .pdf, and {path.name} does not.")


def write_report(html: str, path: Path) -> Path:
    require_report_name(path)
    if path.suffix.lower() == ".pdf":
        with atomic_file(path) as scratch:
            _write_pdf(html, scratch)
    else:
        write_text(path, html)
    return path.resolve()


def _write_pdf(html: str, path: Path) -> None:
    try:
        from PySide6.QtCore import QMarginsF, QSizeF
        from PySide6.QtGui import QFont, QPageLayout, QPdfWriter, QTextDocument
        from PySide6.QtWidgets import QApplication
    except ImportError as error:
        raise WorkbenchError(f"A PDF needs Qt, which does not load here ({error}). Write HTML instead.") from error

    if not QApplication.instance():  # fonts need one, though no window opens
        QApplication(["workbench", "-platform", "offscreen"])
    pdf, document, font = QPdfWriter(str(path)), QTextDocument(), QFont()
    pdf.setResolution(_DPI)
    pdf.setPageMargins(QMarginsF(*[_MARGIN_MM] * 4), QPageLayout.Unit.Millimeter)
    font.setPointSize(_POINTS)
    document.setDefaultFont(font)
    document.documentLayout().setPaintDevice(pdf)
    document.setPageSize(QSizeF(pdf.width(), pdf.height()))
    document.setHtml(html)
    pdf.setTitle(document.metaInformation(QTextDocument.MetaInformation.DocumentTitle))
    document.print_(pdf)
