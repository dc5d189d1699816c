"""Where the manual describes each panel."""

from PySide6.QtWidgets import QTabWidget, QWidget

CONTENTS = "README.md#manual"
_OF_A_PLUGIN = "docs/plugins.md"

# For each panel: its file, its heading, and the headings of those of its pages that have their own.
# A page that another file describes names that file too.
PLACES: dict[str, tuple[str, str, dict[str, str]]] = {
    "Tokens": ("tokenizers", "the-tokens-panel", {}),
    "Train": (
        "training",
        "training",
        {
            "Experiments": "experiments.md#experiments",
            "Skill": "tasks",
            "Examples": "tasks",
            "Runs": "watching",
            "Samples": "watching",
        },
    ),
    "Tune": (
        "tuning",
        "tuning",
        {
            "Rank": "feedback.md#rankings-and-ai-feedback",
            "From base model to assistant": "from-base-model-to-assistant",
        },
    ),
    "Walkthrough": ("inspection", "walkthrough", {}),
    "Attention": ("inspection", "attention", {"Change": "interventions"}),
    "Memory": (
        "inspection",
        "memory",
        {"Change": "interventions"} | dict.fromkeys(("Value", "Similar", "Histogram"), "a-neurons-page"),
    ),
    "Features": ("features", "features", {}),
    "Prediction": ("inspection", "prediction", {}),
    "Circuits": (
        "circuits",
        "circuits",
        {"Patching": "patching", "Paths": "paths", "Graph": "the-graph", "Weights": "weights"}
        | dict.fromkeys(("Two models", "Checkpoints"), "two-models-and-checkpoints"),
    ),
    "Embeddings": ("plugins", "bundled", {}),
    "Edit": (
        "editing",
        "editing",
        {"Report": "the-report", "Update": "the-edit", "Locate": "locate", "Fact file": "fact-files"},
    ),
    "Directions": ("features", "directions", {}),
    "Sample": ("sampling", "in-the-window", {}),
    "Evaluate": ("evaluation", "evaluation", {"Tasks": "tasks", "Text and compression": "text"}),
    "Retrieval": ("plugins", "bundled", {}),
}


def place_of(title: str, panel: QWidget) -> str:
    """As a link from the manual's first page."""
    if title not in PLACES:
        return _OF_A_PLUGIN
    file, heading, by_page = PLACES[title]
    pages = [each.tabText(each.currentIndex()) for each in panel.findChildren(QTabWidget) if each.isVisible()]
    return address_of(file, next((by_page[page] for page in pages if page in by_page), heading))


def address_of(file: str, place: str) -> str:
    return f"docs/{place}" if "#" in place else f"docs/{file}.md#{place}"
