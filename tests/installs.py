"""Install a wheel and the last commit into clean environments, with no pins, and use each.

python -m tests.installs [REQUIREMENT...]    such as a particular build of torch
"""

import json
import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).parents[1]


def check(requirement, scratch):
    venv.create(scratch / "environment", with_pip=True)
    python = scratch / "environment" / ("Scripts" if os.name == "nt" else "bin") / "python"
    outside = {"cwd": scratch, "env": {**os.environ, "WORKBENCH_HOME": str(scratch / "home")}, "check": True}
    subprocess.run([python, "-m", "pip", "install", "--quiet", *sys.argv[1:], requirement], **outside)
    doctor = subprocess.run([python.with_name("workbench"), "doctor", "--json"], stdout=subprocess.PIPE, **outside)
    found = json.loads(doctor.stdout)
    assert (found["missing"], found["plugins"]) == ([], ["embeddings", "retrieval"]), found
    subprocess.run([python, ROOT / "tests" / "ui" / "first_minutes.py"], **outside)
    print(f"{requirement} works", flush=True)


with tempfile.TemporaryDirectory() as name:
    subprocess.run([sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", name, ROOT], check=True)
    check(next(Path(name).glob("*.whl")), Path(name) / "wheel")
    check(f"git+{ROOT.as_uri()}", Path(name) / "git")
