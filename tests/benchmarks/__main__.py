"""Run the benchmarks, or those named: python -m tests.benchmarks [NAME...]. Nothing else should be running."""

import os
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

for name in sys.argv[1:] or BENCHMARKS:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["WORKBENCH_HOME"] = str(Path(scratch) / "home")
        for line in BENCHMARKS[name](Path(scratch)):
            print(f"{name}: {line}", flush=True)
