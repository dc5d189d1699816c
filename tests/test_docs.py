import re
import shutil
from pathlib import Path

import workbench

ROOT = Path(__file__).parents[1]


def test_the_python_examples_run(fact_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(workbench, "train", lambda _, out: shutil.copytree(fact_run.folder, out))  # trained once
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "python.md").read_text(encoding="utf-8"), re.S)
    assert examples
    exec("\n".join(examples), {})


def test_links_lead_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for target in re.findall(r"\]\((?!view:)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
