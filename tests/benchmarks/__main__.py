"""Run the benchmarks, or those named: python -m tests.benchmarks [NAME...]. Nothing else should be running."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.benchmarks import corpus, gpu, inside, models, window

BENCHMARKS = {
    "shakespeare": models.shakespeare,
    "shakespeare-long": models.shakespeare_long,
    "dial": models.other_corpora,
    "facts": models.facts,
    "first-prediction": models.first_prediction,
    "inspect": inside.against_transformer_lens,
    "index": inside.index,
    "encode": corpus.encode,
    "encode-code": corpus.encode_code,
    "memory": corpus.memory,
    "start": window.start_up,
    "training-window": window.during_training,
    "keystroke": window.keystroke,
    "vocabulary": window.vocabulary,
    "repaint": window.inspection_repaints,
    "curve": window.long_curve,
    "gpu": gpu.training_step,
}

names = sys.argv[1:] or list(BENCHMARKS)
if len(names) > 1:  # a process each: torch is slower on a worker once the main thread has used it too
    for name in names:
        subprocess.run([sys.executable, "-m", "tests.benchmarks", name], check=True)
else:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["WORKBENCH_HOME"] = str(Path(scratch) / "home")
        for line in BENCHMARKS[names[0]](Path(scratch)):
            print(f"{names[0]}: {line}", flush=True)
